// Each op's cost and its part in fusion.
#include "dialects/Transformer/Transformer.h"

using namespace mlir;

namespace llmc::transformer {
namespace {

TokenCost perElement(Value value, int64_t flops) {
  return {.elementwiseFlops = flops * tokenWidth(value.getType())};
}

/// Counting exp, erf and tanh as one operation each.
int64_t flopsOf(Nonlinearity function) {
  switch (function) {
  case Nonlinearity::Relu:
    return 1;
  case Nonlinearity::Sigmoid:
    return 3;
  case Nonlinearity::Silu:
    return 4;
  case Nonlinearity::GeluErf:
    return 5;
  case Nonlinearity::GeluTanh:
    return 9;
  }
  llvm_unreachable("every function is listed");
}

} // namespace

TokenCost EmbeddingOp::getTokenCost() { return perElement(getResult(), getScale() ? 1 : 0); }

TokenCost LinearOp::getTokenCost() { return {2 * getWeight().getType().getNumElements()}; }

TokenCost BiasOp::getTokenCost() { return perElement(getResult(), 1); }

TokenCost RmsNormOp::getTokenCost() { return perElement(getResult(), 4); }

TokenCost LayerNormOp::getTokenCost() { return perElement(getResult(), 7); }

TokenCost SoftmaxOp::getTokenCost() { return perElement(getResult(), 5); }

TokenCost ActivationOp::getTokenCost() { return perElement(getResult(), flopsOf(getFunction())); }

TokenCost BiasGeluOp::getTokenCost() { return perElement(getResult(), 1 + flopsOf(getFunction())); }
FusionSwitch BiasGeluOp::getFusionSwitch() { return FusionSwitch::BiasActivation; }
StringRef BiasGeluOp::getFusionName() { return "bias+gelu"; }

TokenCost GluOp::getTokenCost() {
  return perElement(getResult(), getNumOperands() - 1 + flopsOf(getFunction()));
}
FusionSwitch GluOp::getFusionSwitch() { return FusionSwitch::BiasActivation; }
StringRef GluOp::getFusionName() {
  if (getFunction() == Nonlinearity::Relu)
    return "reglu";
  if (getFunction() == Nonlinearity::Sigmoid)
    return "glu";
  return getFunction() == Nonlinearity::Silu ? "swiglu" : "geglu";
}

TokenCost ReduceOp::getTokenCost() { return perElement(getInput(), 1); }

TokenCost RotaryAnglesOp::getTokenCost() { return perElement(getCos(), getScale() ? 5 : 3); }

TokenCost RopeOp::getTokenCost() { return perElement(getCos(), 6 * getType().getDimSize(2)); }
FusionSwitch RopeOp::getFusionSwitch() { return FusionSwitch::Rope; }
StringRef RopeOp::getFusionName() { return "rope"; }
ColumnPairing RopeOp::getColumnPairing() {
  return {lastSize(getInput()), getInterleaved() ? 1 : lastSize(getCos())};
}

TokenCost RouteOp::getTokenCost() { return perElement(getLogits(), 4); }

TokenCost TakeOp::getTokenCost() { return {}; }

TokenCost ExpertLinearOp::getTokenCost() {
  return {2 * tokenWidth(getType()) * lastSize(getInput()) / ownersOf(*this)};
}

TokenCost ExpertBiasOp::getTokenCost() { return {}; }

TokenCost MixExpertsOp::getTokenCost() { return perElement(getInput(), 2); }

TokenCost ReshapeOp::getTokenCost() { return {}; }

TokenCost SliceOp::getTokenCost() { return {}; }

TokenCost ConcatOp::getTokenCost() { return {}; }

TokenCost BroadcastOp::getTokenCost() { return {}; }

TokenCost SplatOp::getTokenCost() { return {}; }

// The ops of derived steps.

TokenCost FeedTokensOp::getTokenCost() { return {}; }
TokenCost CacheWriteOp::getTokenCost() { return {}; }
TokenCost CacheReadOp::getTokenCost() { return {}; }
TokenCost GatherRowsOp::getTokenCost() { return {}; }
TokenCost SampleOp::getTokenCost() { return perElement(getLogits(), 1); }
TokenCost LogprobOp::getTokenCost() { return perElement(getLogits(), 4); }

TokenCost ActivationGradientOp::getTokenCost() {
  return perElement(getResult(), 2 * flopsOf(getFunction()));
}
TokenCost BiasGeluGradientOp::getTokenCost() {
  return perElement(getResult(), 1 + 2 * flopsOf(getFunction()));
}
FusionSwitch BiasGeluGradientOp::getFusionSwitch() { return FusionSwitch::BiasActivation; }
StringRef BiasGeluGradientOp::getFusionName() { return "bias+gelu backward"; }
TokenCost GluGradientOp::getTokenCost() {
  return perElement(getResult(), 1 + (getOfUp() ? 1 : 2) * flopsOf(getFunction()));
}
FusionSwitch GluGradientOp::getFusionSwitch() { return FusionSwitch::BiasActivation; }
StringRef GluGradientOp::getFusionName() { return "gate backward"; }

TokenCost NormalizeOp::getTokenCost() { return perElement(getResult(), getCentered() ? 5 : 3); }
TokenCost NormalizeGradientOp::getTokenCost() {
  return perElement(getResult(), getCentered() ? 12 : 8);
}
TokenCost LogprobGradientOp::getTokenCost() { return perElement(getResult(), 8); }
TokenCost SumAxisOp::getTokenCost() { return perElement(getInput(), 1); }
TokenCost SpreadAssignmentsOp::getTokenCost() { return perElement(getInput(), 1); }
TokenCost OuterProductOp::getTokenCost() {
  return {2 * tokenWidth(getGradient().getType()) * lastSize(getInput()) / ownersOf(*this)};
}
TokenCost SumTokensOp::getTokenCost() { return perElement(getInput(), 1); }
TokenCost ScatterRowsOp::getTokenCost() { return perElement(getGradient(), 1); }

Value HeadLossOp::getInputGradient() {
  return !getGradients().empty() && hasTokenAxes(getGradients().front().getType())
             ? getGradients().front()
             : Value();
}
Value HeadLossOp::getWeightSum() {
  return !getGradients().empty() && !hasTokenAxes(getGradients().back().getType())
             ? getGradients().back()
             : Value();
}
TokenCost HeadLossOp::getTokenCost() {
  const int64_t matmuls =
      1 + (getInputGradient() ? 1 : 0) + (getWeightGradient() || getWeightSum() ? 1 : 0);
  return {.matrixFlops = 2 * getWeight().getType().getNumElements() * matmuls,
          .elementwiseFlops = getWeight().getType().getDimSize(0) * (matmuls > 1 ? 8 : 4)};
}

TokenCost ShardOp::getTokenCost() { return {}; }
TokenCost CollectiveOp::getTokenCost() { return {}; }
TokenCost TotalSquaresOp::getTokenCost() { return {}; }
TokenCost KeepShareOp::getTokenCost() { return {}; }
TokenCost LocalIdsOp::getTokenCost() { return {}; }
TokenCost OwnExpertsOp::getTokenCost() { return {}; }
TokenCost OwnsIdsOp::getTokenCost() { return {}; }
TokenCost ColumnIdsOp::getTokenCost() { return {}; }

// These three have no tokens, so the cost is the whole op's.
TokenCost AccumulateOp::getTokenCost() { return perElement(getInput(), 1); }
TokenCost SquareSumOp::getTokenCost() {
  return {.elementwiseFlops = 2 * static_cast<int64_t>(getElements())};
}
TokenCost AdamWOp::getTokenCost() { return perElement(getWeight(), 16); }

} // namespace llmc::transformer
