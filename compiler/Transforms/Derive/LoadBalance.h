// The experts' load-balancing loss. It multiplies two means over all routers and all tokens of a
// step, so a running sum passes through the layers, and the host adds the step's other passes.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

struct LoadBalance {
  float weight = 0;
  int64_t experts = 0;
  int64_t routers = 0; ///< That a token passes. 0 if there is no such loss.
};

/// If the model has that loss, makes `train` return a second value: for each token, how many
/// routers chose each expert, and then the sum of each expert's probabilities.
mlir::FailureOr<LoadBalance> sumRouters(mlir::SymbolTable &symbols, mlir::func::FuncOp train);

/// Replaces that value in `returned` by StepRole::RouterSums, and gives the loss's gradient in it.
mlir::Value addBalanceLoss(mlir::ImplicitLocOpBuilder &builder, mlir::OpOperand &returned,
                           const LoadBalance &balance);

} // namespace llmc
