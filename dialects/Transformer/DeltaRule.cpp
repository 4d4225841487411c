// All that passes ask of the gated delta rule and of the ops that it becomes.
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc::transformer {
namespace {

using Builder = ImplicitLocOpBuilder;

int64_t headsOf(Value heads) { return tensorType(heads).getDimSize(kTokenAxes); }

int64_t stateWidth(auto rule) {
  return lastSize(rule.getKey()) * tokenWidth(rule.getValue().getType());
}

/// The state meets the key twice and the query once.
TokenCost forwardCost(auto rule) {
  return {.matrixFlops = 6 * stateWidth(rule), .elementwiseFlops = stateWidth(rule)};
}

FactorRule forwardRule() { return {"btkd,btkd,bt(kg)e,bt(kg),bt(kg)->bt(kg)e", "tde"}; }

Value repeatHeads(Builder &builder, Value heads, int64_t wanted) {
  const int64_t count = headsOf(heads), size = lastSize(heads);
  if (count == wanted)
    return heads;
  const Value apart = ReshapeOp::create(builder, heads, ArrayRef<int64_t>{count, 1, size});
  const Value repeated = BroadcastOp::create(
      builder, withTokenShape(heads.getType(), {count, wanted / count, size}), apart);
  return ReshapeOp::create(builder, repeated, ArrayRef<int64_t>{wanted, size});
}

} // namespace

LogicalResult DeltaRuleOp::verify() {
  const int64_t heads = headsOf(getValue());
  if (heads % headsOf(getKey()) != 0)
    return emitOpError() << "cannot share " << headsOf(getKey()) << " key heads evenly among "
                         << heads << " value heads";
  if (lastSize(getBeta()) != heads)
    return emitOpError() << "has " << lastSize(getBeta()) << " decays and betas for " << heads
                         << " value heads";
  return success();
}

SmallVector<StateShape> DeltaRuleOp::getStates() {
  return {{.width = stateWidth(*this), .perSequence = true}};
}

SmallVector<Value> DeltaRuleOp::buildServingForm(Builder &builder, ValueRange states) {
  SmallVector<Value> operands = getOperands();
  operands.append({stepState(builder, StepArray::Starts), states[0],
                   stepState(builder, StepArray::PreviousPages),
                   stepState(builder, StepArray::NextPages)});
  return {CachedDeltaRuleOp::create(builder, TypeRange(getType()), operands)};
}

SmallVector<Value> DeltaRuleOp::buildTrainingForm(Builder &builder) {
  // The derivative of the repetition sums a group's gradients, so no kernel has to.
  const int64_t heads = headsOf(getValue());
  const SmallVector<Value> operands = {repeatHeads(builder, getQuery(), heads),
                                       repeatHeads(builder, getKey(), heads),
                                       getValue(),
                                       getLogDecay(),
                                       getBeta(),
                                       stepState(builder, StepArray::Starts)};
  return {PackedDeltaRuleOp::create(builder, TypeRange(getType()), operands)};
}

SmallVector<Value> PackedDeltaRuleOp::buildGradients(Builder &builder, Value gradient) {
  SmallVector<Value> operands = getOperands();
  operands.push_back(gradient);
  SmallVector<Value> gradients =
      DeltaRuleGradientOp::create(builder, getOperands().drop_back().getTypes(), operands)
          .getResults();
  gradients.resize(getNumOperands());
  return gradients;
}

FactorRule DeltaRuleOp::getFactorRule() { return forwardRule(); }
FactorRule CachedDeltaRuleOp::getFactorRule() { return forwardRule(); }
FactorRule PackedDeltaRuleOp::getFactorRule() { return {"bthd,bthd,bthe,bth,bth->bthe", "tde"}; }
FactorRule DeltaRuleGradientOp::getFactorRule() {
  return {"bthd,bthd,bthe,bth,bth,,bthe->bthd,bthd,bthe,bth,bth", "tde"};
}

void CachedDeltaRuleOp::adaptToShares(TypeRange) {
  getCache().getDefiningOp<CacheOp>().setWidth(stateWidth(*this));
}

TokenCost DeltaRuleOp::getTokenCost() { return forwardCost(*this); }
TokenCost CachedDeltaRuleOp::getTokenCost() { return forwardCost(*this); }
TokenCost PackedDeltaRuleOp::getTokenCost() { return forwardCost(*this); }
TokenCost DeltaRuleGradientOp::getTokenCost() {
  const TokenCost forward = forwardCost(*this);
  return {.matrixFlops = 2 * forward.matrixFlops, .elementwiseFlops = 2 * forward.elementwiseFlops};
}

} // namespace llmc::transformer
