// `arith` leaves some results undefined. A model must have none, whatever its tokens and weights.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Drops the flags that make a result undefined, such as `nsw` and `nnan`. Then refuses each
/// division, shift and conversion to ids that the ranges of its operands do not prove defined.
/// The model's calls must be inlined, and its ops and types checked.
mlir::LogicalResult ruleOutUndefinedResults(mlir::func::FuncOp forward);

} // namespace llmc
