// All that passes ask of causal convolution and of the ops that it becomes.
#include "dialects/Transformer/Formula.h"
#include "dialects/Transformer/Gradients.h"
#include "dialects/Transformer/Loops.h"
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc::transformer {

using namespace loops;
using loops::Builder;

namespace {

/// Each token has all of its taps in memory or in registers.
constexpr int64_t kMaxTaps = 64;

RankedTensorType tapsTypeOf(CausalConvOp conv) {
  return withTokenShape(conv.getType(), conv.getFilter().getType().getShape());
}

/// Of one tap in a decomposition: the token that many rows away, if `reach` rows that way are of
/// the same sequence.
struct Neighbour {
  Value isInReach;
  Value rows; ///< To it, or else to the farthest in reach, so that a load from there is safe.

  /// The taps are loop 3, and the last is the token's own.
  Neighbour(Builder &builder, int64_t taps, Value reach) {
    const Value distance = arith::SubIOp::create(
        builder, arith::ConstantIndexOp::create(builder, taps - 1), loopIndex(builder, 3));
    const Value most = boundedIndex(builder, reach, taps);
    isInReach = arith::CmpIOp::create(builder, arith::CmpIPredicate::ule, distance, most);
    rows = arith::MinUIOp::create(builder, distance, most);
  }
};

} // namespace

LogicalResult CausalConvOp::verify() {
  const ArrayRef<int64_t> filter = getFilter().getType().getShape();
  if (filter[0] != lastSize(getInput()))
    return emitOpError() << "has filters for " << filter[0] << " channels, but rows have "
                         << lastSize(getInput());
  if (filter[1] > kMaxTaps)
    return emitOpError() << "has " << filter[1] << " taps; the limit is " << kMaxTaps;
  return success();
}

SmallVector<StateShape> CausalConvOp::getStates() {
  return {{.width = getFilter().getType().getNumElements(), .perSequence = true}};
}

SmallVector<Value> CausalConvOp::buildServingForm(Builder &builder, ValueRange states) {
  const Value taps = CachedTapsOp::create(builder, tapsTypeOf(*this), getInput(), states[0]);
  return {ApplyFilterOp::create(builder, getType(), taps, getFilter())};
}

SmallVector<Value> CausalConvOp::buildTrainingForm(Builder &builder) {
  const Value positions = stepIntegers(builder, StepArray::Positions);
  const Value taps = TapsOp::create(builder, tapsTypeOf(*this), getInput(), positions, Value());
  return {ApplyFilterOp::create(builder, getType(), taps, getFilter())};
}

SmallVector<Value> CachedTapsOp::decompose(Builder &builder) {
  // The filter and the new state each get taps of their own, so that neither's are ever stored.
  const auto buildTaps = [&]() -> Value {
    const Value history = CacheReadOp::create(builder, getType(), getCache(),
                                              stepIntegers(builder, StepArray::PreviousPages));
    return TapsOp::create(builder, getType(), getInput(),
                          stepIntegers(builder, StepArray::TokensBefore), history);
  };
  const Value all = buildTaps();
  const Value last =
      GatherRowsOp::create(builder, withRows(getType(), Rows::Sequences), all,
                           stepIntegers(builder, StepArray::LastRows, Rows::Sequences));
  CacheWriteOp::create(builder, last, getCache(),
                       stepIntegers(builder, StepArray::NextPages, Rows::Sequences));
  return {buildTaps()};
}

SmallVector<Value> TapsOp::decompose(Builder &builder) {
  const int64_t taps = lastSize(getResult());
  return {parallel(
      builder, getType(), leading(getBefore()), [&](Builder &inner, ValueRange before) -> Value {
        const Neighbour earlier(inner, taps, before[0]);
        SmallVector<Value> indices = {loopIndex(inner, 0), loopIndex(inner, 1),
                                      loopIndex(inner, 2)};
        const Value row = arith::SubIOp::create(inner, indices[1], earlier.rows);
        const Term inStep(inner, tensor::ExtractOp::create(
                                     inner, getInput(), ValueRange{indices[0], row, indices[2]}));
        if (!getHistory())
          return arith::SelectOp::create(inner, earlier.isInReach, inStep, inStep.constant(0));
        // Since the history's token, each tap has moved down by `before + 1` places.
        const auto constant = [&](int64_t value) {
          return arith::ConstantIndexOp::create(inner, value);
        };
        const Value moved = arith::AddIOp::create(inner, earlier.rows, constant(1));
        const Value tap = arith::AddIOp::create(inner, loopIndex(inner, 3), moved);
        indices.push_back(arith::MinUIOp::create(inner, tap, constant(taps - 1)));
        return arith::SelectOp::create(inner, earlier.isInReach, inStep,
                                       tensor::ExtractOp::create(inner, getHistory(), indices));
      })};
}

SmallVector<Value> ApplyFilterOp::decompose(Builder &builder) {
  return {reduction(builder, Reduction::Sum, getType(), {leading(getTaps()), {getFilter(), {2, 3}}},
                    product)};
}

SmallVector<Value> TapsGradientOp::decompose(Builder &builder) {
  // The first input gives the loop over the taps its size.
  return {reduction(
      builder, Reduction::Sum, getType(), {leading(getGradient()), leading(getAfter())},
      [&](Builder &inner, ValueRange at) -> Value {
        const Neighbour later(inner, lastSize(getGradient()), at[1]);
        const Value row = arith::AddIOp::create(inner, loopIndex(inner, 1), later.rows);
        const Term share(
            inner, tensor::ExtractOp::create(inner, getGradient(),
                                             ValueRange{loopIndex(inner, 0), row,
                                                        loopIndex(inner, 2), loopIndex(inner, 3)}));
        return arith::SelectOp::create(inner, later.isInReach, share, share.constant(0));
      })};
}

SmallVector<Value> TapsOp::buildGradients(Builder &builder, Value gradient) {
  const Value after = stepIntegers(builder, StepArray::TokensAfter);
  return {TapsGradientOp::create(builder, getInput().getType(), gradient, after), Value()};
}

SmallVector<Value> ApplyFilterOp::buildGradients(Builder &builder, Value gradient) {
  const RankedTensorType type = getTaps().getType();
  const Value column = ReshapeOp::create(builder, withLastSize(type, 1), gradient);
  const Term perTap(builder, BroadcastOp::create(builder, type, column));
  const Value ofFilter = sumToShape(builder, perTap * getTaps(), getFilter().getType());
  return {perTap * BroadcastOp::create(builder, type, getFilter()), ofFilter};
}

FactorRule CausalConvOp::getFactorRule() { return {"btc,ck->btc", "tk"}; }
FactorRule TapsOp::getFactorRule() { return {"btc,bt->btck", "tk"}; }
FactorRule CachedTapsOp::getFactorRule() { return {"btc->btck", "tk"}; }
FactorRule ApplyFilterOp::getFactorRule() { return {"btck,ck->btc", "k"}; }
FactorRule TapsGradientOp::getFactorRule() { return {"btck,bt->btc", "tk"}; }

void CachedTapsOp::adaptToShares(TypeRange) {
  getCache().getDefiningOp<CacheOp>().setWidth(tokenWidth(getType()));
}

TokenCost CausalConvOp::getTokenCost() {
  return {.elementwiseFlops = 2 * getFilter().getType().getNumElements()};
}
TokenCost ApplyFilterOp::getTokenCost() {
  return {.elementwiseFlops = 2 * getFilter().getType().getNumElements()};
}
TokenCost TapsOp::getTokenCost() { return {}; }
TokenCost CachedTapsOp::getTokenCost() { return {}; }
TokenCost TapsGradientOp::getTokenCost() {
  return {.elementwiseFlops = tokenWidth(getGradient().getType())};
}

} // namespace llmc::transformer
