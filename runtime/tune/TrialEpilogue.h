// Stands in for a matmul's own epilogue, whose operands only a running model has.
//
// It stores each sum, plus a residual if its form says so. Its operands are the output, the
// residual, and two i32: the column count and the output's DataType.
#pragma once

#include "kernels/problems/KernelLibrary.h"

namespace llmc {

/// Keeps the form and types of `epilogue`.
void writeTrialEpilogue(Epilogue &epilogue, int64_t columns, bool cuda);

/// A CPU plan names its epilogue's function. This puts the address in its place.
void bindTrialEpilogue(Routine &routine);

} // namespace llmc
