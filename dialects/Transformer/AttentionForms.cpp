// Attention as a sequence op: its KV cache, and its forms in serving and in training.
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc::transformer {

SmallVector<StateShape> AttentionOp::getStates() {
  const StateShape heads{tokenWidth(getKey().getType()),
                         static_cast<int64_t>(getWindow().value_or(0))};
  return {heads, heads};
}

SmallVector<Value> AttentionOp::buildServingForm(ImplicitLocOpBuilder &builder, ValueRange states) {
  const auto window = static_cast<int64_t>(getWindow().value_or(0));
  const Value indices = stepIntegers(builder, StepArray::CacheIndices, Rows::Tokens, window);
  // A braced list fixes the order in which these ops are made.
  const SmallVector<Value> operands = {
      getQuery(),
      CacheWriteOp::create(builder, getKey(), states[0], indices),
      CacheWriteOp::create(builder, getValue(), states[1], indices),
      stepIntegers(builder, StepArray::Positions),
      stepIntegers(builder, StepArray::BatchSlots),
      stepState(builder, StepArray::Starts),
      stepState(builder, StepArray::BlockTable, window),
  };
  auto paged = PagedAttentionOp::create(builder, getType(), operands,
                                        (*this)->getAttrDictionary().getValue());
  paged.setKvHeads(getKey().getType().getDimSize(2));
  return {paged};
}

SmallVector<Value> AttentionOp::buildTrainingForm(ImplicitLocOpBuilder &builder) {
  SmallVector<Value> operands = getOperands();
  operands.push_back(stepIntegers(builder, StepArray::Positions));
  operands.push_back(stepState(builder, StepArray::Starts));
  const Type perHead = withTokenShape(getType(), getType().getDimSize(2));
  return {PackedAttentionOp::create(builder, TypeRange{getType(), perHead}, operands,
                                    (*this)->getAttrDictionary().getValue())
              .getResult()};
}

} // namespace llmc::transformer
