// Turns a function of whole sequences into one of packed tokens.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llmc {

/// Replaces each sequence op by its form for serving, or in a function of training by that for
/// training. Positions then come from the step.
void packSequences(mlir::func::FuncOp function);

} // namespace llmc
