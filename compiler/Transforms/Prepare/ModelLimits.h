// Bounds on a model's size, so that a short file cannot ask for any amount of time or memory.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// The model's calls must be inlined, and its ops and types checked.
mlir::LogicalResult checkLimits(mlir::func::FuncOp forward);

} // namespace llmc
