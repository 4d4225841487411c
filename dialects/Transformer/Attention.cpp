// All that passes ask of attention and of the ops that it becomes.
#include "dialects/Transformer/Gradients.h"
#include "dialects/Transformer/Loops.h"
#include "dialects/Transformer/StepArrays.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc::transformer {

using loops::Builder;

namespace {

int64_t headsOf(Value heads) { return tensorType(heads).getDimSize(kTokenAxes); }

/// Kernels take keys and values of one size, and zeros change no score and no sum.
int64_t paddedSize(AttentionOp op) {
  return std::max(lastSize(op.getKey()), lastSize(op.getValue()));
}

Value padded(Builder &builder, Value heads, int64_t size) {
  if (lastSize(heads) == size)
    return heads;
  const Value zeros = zerosOf(builder, withLastSize(heads.getType(), size - lastSize(heads)));
  return ConcatOp::create(builder, ValueRange{heads, zeros});
}

/// An op with the options of `source`. `operands` lacks the vectors for each head.
template <typename Op>
Op createLike(Builder &builder, auto source, TypeRange results, SmallVector<Value> operands) {
  llvm::append_range(operands, source.getPerHead());
  Op op = Op::create(builder, results, operands, source->getAttrDictionary().getValue());
  IRMapping values;
  source.getScores().cloneInto(&op.getScores(), values);
  return op;
}

/// The result of `source`, from the form that computes it on padded heads.
Value unpadded(Builder &builder, AttentionOp source, auto form) {
  const int64_t keySize = lastSize(source.getKey()), valueSize = lastSize(source.getValue());
  if (keySize != valueSize && !form.getModelWidth())
    form.setModelWidth(keySize + valueSize);
  const Value heads = form.getResult();
  return keySize > valueSize ? SliceOp::create(builder, heads, 0, valueSize) : heads;
}

/// `width` is the size of a key and a value together.
TokenCost costOf(auto op, int64_t width) {
  const int64_t perColumn = 2 * headsOf(op.getQuery());
  const auto stated = static_cast<int64_t>(op.getModelWidth().value_or(width));
  return {.flopsPerVisibleToken = perColumn * stated,
          .window = static_cast<int64_t>(op.getWindow().value_or(0)),
          .repeatedFlopsPerVisibleToken = perColumn * (width - stated)};
}

/// `operands` are the factors of all but the vectors for each head.
FactorRule ruleOf(auto op, std::string operands, const char *results) {
  for (const Value each : op.getPerHead())
    operands += each == op.getSeeds() ? ",bt(kg)" : ",(kg)";
  return {operands + "->" + results, "tde"};
}

} // namespace

LogicalResult AttentionOp::verify() {
  const int64_t heads = headsOf(getQuery()), kvHeads = headsOf(getKey());
  if (heads % kvHeads != 0)
    return emitOpError() << "cannot share " << kvHeads << " KV heads evenly among " << heads
                         << " query heads";
  if (headsOf(getValue()) != kvHeads)
    return emitOpError() << "has " << kvHeads << " key heads but " << headsOf(getValue())
                         << " value heads";
  if (lastSize(getQuery()) != lastSize(getKey()))
    return emitOpError() << "query heads have size " << lastSize(getQuery())
                         << " but key heads have " << lastSize(getKey());
  if (getSoftCap() && getSoftCap()->convertToFloat() <= 0)
    return emitOpError() << "soft_cap is " << getSoftCap()->convertToFloat()
                         << " but must be positive";
  if (getHeadValues() && getScores().empty())
    return emitOpError() << "has `per_head`, but no `scores` region to read it";
  if (const size_t least = getSinks() ? 1 : 0, most = least + 1;
      getPerHead().size() < least || getPerHead().size() > most)
    return emitOpError() << "takes one vector as its sinks, and one for a `scores` region";
  for (const Value vector : getPerHead())
    if (lastSize(vector) != heads)
      return emitOpError() << "has a vector of " << lastSize(vector) << " elements for " << heads
                           << " query heads";
  return success();
}

LogicalResult AttentionOp::verifyRegions() {
  if (getScores().empty())
    return success();
  if (getSoftCap())
    return emitOpError() << "has a `scores` region, which must compute any soft cap itself";
  Block &body = getScores().front();
  const auto areFloats = [](TypeRange types, size_t count) {
    return types.size() == count && llvm::all_of(types, llvm::IsaPred<Float32Type>);
  };
  if (!areFloats(body.getArgumentTypes(), getHeadValues() ? 4 : 3))
    return emitOpError() << "gives its region f32 arguments: the score, the query's position, the "
                            "key's, and with `per_head` the head's element";
  auto yield = dyn_cast<YieldOp>(body.getTerminator());
  if (!yield || !areFloats(yield.getOperandTypes(), 1))
    return emitOpError() << "needs its region to end in a `transformer.yield` of one f32";
  return success();
}

SmallVector<StateShape> AttentionOp::getStates() {
  const StateShape heads{headsOf(getKey()) * paddedSize(*this),
                         static_cast<int64_t>(getWindow().value_or(0))};
  return {heads, heads};
}

SmallVector<Value> AttentionOp::buildServingForm(Builder &builder, ValueRange states) {
  const auto window = static_cast<int64_t>(getWindow().value_or(0));
  const int64_t size = paddedSize(*this);
  const Value indices = stepIntegers(builder, StepArray::CacheIndices, Rows::Tokens, window);
  // A braced list fixes the order in which these ops are made.
  const SmallVector<Value> operands = {
      padded(builder, getQuery(), size),
      CacheWriteOp::create(builder, padded(builder, getKey(), size), states[0], indices),
      CacheWriteOp::create(builder, padded(builder, getValue(), size), states[1], indices),
      stepIntegers(builder, StepArray::Positions),
      stepIntegers(builder, StepArray::BatchSlots),
      stepState(builder, StepArray::Starts),
      stepState(builder, StepArray::BlockTable, window),
  };
  auto paged = createLike<PagedAttentionOp>(builder, *this, operands[0].getType(), operands);
  paged.setKvHeads(headsOf(getKey()));
  return {unpadded(builder, *this, paged)};
}

SmallVector<Value> AttentionOp::buildTrainingForm(Builder &builder) {
  const int64_t size = paddedSize(*this);
  const SmallVector<Value> operands = {
      padded(builder, getQuery(), size),     padded(builder, getKey(), size),
      padded(builder, getValue(), size),     stepIntegers(builder, StepArray::Positions),
      stepState(builder, StepArray::Starts),
  };
  const Type perHead = withTokenShape(getType(), headsOf(getQuery()));
  return {unpadded(builder, *this,
                   createLike<PackedAttentionOp>(
                       builder, *this, TypeRange{operands[0].getType(), perHead}, operands))};
}

SmallVector<Value> PackedAttentionOp::buildGradients(Builder &builder, Value gradient) {
  const SmallVector<Value> operands = {getQuery(),  getKey(),    getValue(),     getPositions(),
                                       getStarts(), getResult(), getLogSumExp(), gradient};
  SmallVector<Value> gradients =
      createLike<AttentionGradientOp>(builder, *this, getOperands().take_front(3).getTypes(),
                                      operands)
          .getResults();
  gradients.resize(getNumOperands());
  if (!getSinks())
    return gradients;
  // As for a key whose value is 0: -weight * sum(gradient * result).
  const RankedTensorType perHead = getLogSumExp().getType();
  const Term sinks(builder, BroadcastOp::create(builder, perHead, getSinkLogits()));
  const Term weight = (sinks - getLogSumExp()).apply<math::ExpOp>();
  const Value sum =
      ReduceOp::create(builder, Reduction::Sum, Term(builder, gradient) * getResult());
  const Term pull = weight * ReshapeOp::create(builder, perHead, sum);
  gradients[getPerHead().getBeginOperandIndex()] =
      sumToShape(builder, -pull, tensorType(getSinkLogits()));
  return gradients;
}

SmallVector<Value> HeadLinearOp::decompose(Builder &builder) {
  const Type type =
      withTokenShape(getType(), headsOf(getInput())).cloneWith(std::nullopt, builder.getI32Type());
  const auto known = (*this)->getBlock()->getOps<HeadIdsOp>();
  const auto same = llvm::find_if(known, [&](HeadIdsOp ids) { return ids.getType() == type; });
  const Value ids = same != known.end() ? *same : HeadIdsOp::create(builder, type);
  return {ExpertLinearOp::create(builder, getInput(), getWeight(), ids)};
}

SmallVector<Value> HeadIdsOp::decompose(Builder &builder) {
  return {loops::parallel(builder, getType(), {}, [](Builder &inner, ValueRange) -> Value {
    return arith::IndexCastOp::create(inner, inner.getI32Type(), loops::loopIndex(inner, 2));
  })};
}

// A cache counts as the heads that are written to it.
FactorRule AttentionOp::getFactorRule() { return ruleOf(*this, "bt(kg)d,btkd,btke", "bt(kg)e"); }
FactorRule PagedAttentionOp::getFactorRule() {
  return ruleOf(*this, "bt(kg)d,btkd,btkd,,,,", "bt(kg)d");
}
FactorRule PackedAttentionOp::getFactorRule() {
  return ruleOf(*this, "bt(kg)d,btkd,btkd,,", "bt(kg)d,bt(kg)");
}
FactorRule AttentionGradientOp::getFactorRule() {
  return ruleOf(*this, "bt(kg)d,btkd,btkd,,,bt(kg)d,bt(kg),bt(kg)d", "bt(kg)d,btkd,btkd");
}
FactorRule HeadLinearOp::getFactorRule() { return {"bthi,hoi->btho", "", "0|1"}; }

void PagedAttentionOp::adaptToShares(TypeRange) {
  for (const Value cache : {getKeys(), getValues()}) {
    auto write = cache.getDefiningOp<CacheWriteOp>();
    write.getCache().getDefiningOp<CacheOp>().setWidth(tokenWidth(write.getInput().getType()));
    setKvHeads(headsOf(write.getInput()));
  }
}

TokenCost AttentionOp::getTokenCost() {
  return costOf(*this, lastSize(getKey()) + lastSize(getValue()));
}
TokenCost PagedAttentionOp::getTokenCost() { return costOf(*this, 2 * lastSize(getQuery())); }
TokenCost PackedAttentionOp::getTokenCost() { return costOf(*this, 2 * lastSize(getQuery())); }
/// Twice the forward pass. A flash kernel keeps no scores, so it multiplies queries and keys again.
TokenCost AttentionGradientOp::getTokenCost() {
  TokenCost cost = costOf(*this, 2 * lastSize(getQuery()));
  cost.flopsPerVisibleToken *= 2;
  cost.repeatedFlopsPerVisibleToken =
      2 * cost.repeatedFlopsPerVisibleToken + 2 * tokenWidth(getQuery().getType());
  return cost;
}
TokenCost HeadLinearOp::getTokenCost() { return {2 * getWeight().getType().getNumElements()}; }
TokenCost HeadIdsOp::getTokenCost() { return {}; }

} // namespace llmc::transformer
