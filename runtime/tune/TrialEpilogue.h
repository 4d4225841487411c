// Stands in for a matmul's own epilogue, whose operands only a running model has.
//
// It stores each sum, plus a residual if its form says so. Its operands are the output and the
// residual.
#pragma once

#include "kernels/problems/KernelLibrary.h"

namespace llmc {

/// Keeps the form and types of `epilogue`.
void writeTrialEpilogue(Epilogue &epilogue, int64_t columns);

} // namespace llmc
