// What one op computes, and what one routine computes and moves.
#pragma once

#include "dialects/Exec/Exec.h"
#include "runtime/artifact/RoutineCost.h"

namespace llmc {

/// For one row. An op that has no rule gets an error, since a zero would pass unnoticed.
mlir::FailureOr<TokenCost> costOf(mlir::Operation *op);

/// The share of routineCost() that repeats earlier work.
TokenCost repeatedWork(mlir::func::FuncOp routine);

RoutineCost routineCost(mlir::func::FuncOp routine);

} // namespace llmc
