// `arith` leaves some results undefined. None may become an answer.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Drops the flags that make a result undefined, such as `nsw` and `nnan`, and refuses a divisor
/// that is always zero. A division or a conversion to ids that the ranges of its operands do not
/// prove defined is checked as it runs. The model's calls must be inlined, and its ops and types
/// checked.
mlir::LogicalResult ruleOutUndefinedResults(mlir::func::FuncOp forward);

} // namespace llmc
