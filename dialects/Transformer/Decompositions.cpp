// Matmuls, lookups and views in linalg: the start of the general road to machine code.
#include "dialects/Transformer/Loops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace llmc::transformer {
using namespace loops;
using loops::Builder;

SmallVector<Value> EmbeddingOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getIds()), [&](Builder &inner, ValueRange ids) {
    const Value row = boundedIndex(inner, ids[0], getTable().getType().getDimSize(0));
    const Term element(
        inner, tensor::ExtractOp::create(inner, getTable(), ValueRange{row, loopIndex(inner, 2)}));
    return Value(getScale() ? element.times(getScale()->convertToFloat()) : element);
  })};
}

SmallVector<Value> LinearOp::decompose(Builder &builder) {
  return {reduction(builder, Reduction::Sum, getType(),
                    {{getInput(), {0, 1, 3}},
                     getTransposed() ? Input{getWeight(), {3, 2}} : Input{getWeight(), {2, 3}}},
                    product)};
}

SmallVector<Value> BiasOp::decompose(Builder &builder) {
  return {Term(builder, getInput()) + BroadcastOp::create(builder, getType(), getBias())};
}

SmallVector<Value> RotaryAnglesOp::decompose(Builder &builder) {
  const auto tableType = RankedTensorType::get(lastSize(getCos()), builder.getF32Type());
  const Value table =
      arith::ConstantOp::create(builder, DenseElementsAttr::get(tableType, getFrequencies()));
  const auto wave = [&](bool sine) {
    return parallel(
        builder, getCos().getType(), {leading(getPositions()), {table, {2}}},
        [&](Builder &inner, ValueRange at) {
          const Term angle =
              Term(inner, arith::SIToFPOp::create(inner, inner.getF32Type(), at[0])) * at[1];
          const Term value = sine ? angle.apply<math::SinOp>() : angle.apply<math::CosOp>();
          return Value(getScale() ? value.times(getScale()->convertToFloat()) : value);
        });
  };
  return {wave(false), wave(true)};
}

SmallVector<Value> ExpertLinearOp::decompose(Builder &builder) {
  const Input input =
      rankOf(getInput()) == 4 ? Input{getInput(), {0, 1, 2, 4}} : Input{getInput(), {0, 1, 4}};
  return {reduction(builder, Reduction::Sum, getType(), {input, leading(getExperts())},
                    [&](Builder &inner, ValueRange at) {
                      const Value expert =
                          boundedIndex(inner, at[1], getWeight().getType().getDimSize(0));
                      const Value weight = tensor::ExtractOp::create(
                          inner, getWeight(),
                          ValueRange{expert, loopIndex(inner, getTransposed() ? 4 : 3),
                                     loopIndex(inner, getTransposed() ? 3 : 4)});
                      return Value(Term(inner, at[0]) * weight);
                    })};
}

SmallVector<Value> ExpertBiasOp::decompose(Builder &builder) {
  return {parallel(
      builder, getType(), leading(getExperts()), [&](Builder &inner, ValueRange at) -> Value {
        const Value row = boundedIndex(inner, at[0], getTable().getType().getDimSize(0));
        return tensor::ExtractOp::create(inner, getTable(), ValueRange{row, loopIndex(inner, 3)});
      })};
}

SmallVector<Value> TakeOp::decompose(Builder &builder) {
  return {parallel(
      builder, getType(), leading(getExperts()), [&](Builder &inner, ValueRange at) -> Value {
        const Value column = boundedIndex(inner, at[0], lastSize(getInput()));
        return tensor::ExtractOp::create(
            inner, getInput(), ValueRange{loopIndex(inner, 0), loopIndex(inner, 1), column});
      })};
}

SmallVector<Value> MixExpertsOp::decompose(Builder &builder) {
  return {reduction(builder, Reduction::Sum, getType(),
                    {{getInput(), {0, 1, 3, 2}}, {getWeights(), {0, 1, 3}}}, product)};
}

SmallVector<Value> ReshapeOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), {}, [&](Builder &inner, ValueRange) -> Value {
    const auto size = [&](int64_t value) { return arith::ConstantIndexOp::create(inner, value); };
    Value flat = loopIndex(inner, kTokenAxes);
    for (int64_t axis = kTokenAxes + 1; axis < getType().getRank(); ++axis)
      flat = arith::AddIOp::create(
          inner, arith::MulIOp::create(inner, flat, size(getType().getDimSize(axis))),
          loopIndex(inner, axis));
    SmallVector<Value> indices(rankOf(getInput()));
    for (int64_t axis = rankOf(getInput()) - 1; axis > kTokenAxes; --axis) {
      const Value extent = size(getInput().getType().getDimSize(axis));
      indices[axis] = arith::RemUIOp::create(inner, flat, extent);
      flat = arith::DivUIOp::create(inner, flat, extent);
    }
    indices[0] = loopIndex(inner, 0);
    indices[1] = loopIndex(inner, 1);
    indices[kTokenAxes] = flat;
    return tensor::ExtractOp::create(inner, getInput(), indices);
  })};
}

SmallVector<Value> SliceOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), {}, [&](Builder &inner, ValueRange) -> Value {
    auto indices = llvm::map_to_vector(llvm::seq<int64_t>(getType().getRank()),
                                       [&](int64_t loop) { return loopIndex(inner, loop); });
    indices.back() = arith::AddIOp::create(inner, indices.back(),
                                           arith::ConstantIndexOp::create(inner, getBegin()));
    return tensor::ExtractOp::create(inner, getInput(), indices);
  })};
}

SmallVector<Value> ConcatOp::decompose(Builder &builder) {
  return {tensor::ConcatOp::create(builder, getType(), getType().getRank() - 1, getInputs())};
}

SmallVector<Value> BroadcastOp::decompose(Builder &builder) {
  Input input{getInput(), {}};
  if (hasTokenAxes(getInput().getType()))
    input.loops = {0, 1};
  const ArrayRef<int64_t> shape = tokenShape(getInput().getType());
  for (const auto [index, size] : llvm::enumerate(shape))
    input.loops.push_back(size == 1 ? kFixed : getType().getRank() - shape.size() + index);
  return {parallel(builder, getType(), input, first)};
}

SmallVector<Value> SplatOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), {}, [&](Builder &inner, ValueRange) -> Value {
    return arith::ConstantOp::create(inner, getValueAttr());
  })};
}

SmallVector<Value> FeedTokensOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getRequested()), [&](Builder &inner, ValueRange at) {
    const Value none = arith::ConstantIntOp::create(inner, -1, 32);
    const Value batchSlot =
        boundedIndex(inner, arith::SubIOp::create(inner, none, at[0]), lastSize(getLastTokens()));
    const Value known = arith::CmpIOp::create(inner, arith::CmpIPredicate::sgt, at[0], none);
    return Value(arith::SelectOp::create(
        inner, known, at[0], tensor::ExtractOp::create(inner, getLastTokens(), batchSlot)));
  })};
}

SmallVector<Value> GatherRowsOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getRows()), [&](Builder &inner, ValueRange at) {
    auto indices = llvm::map_to_vector(llvm::seq<int64_t>(getType().getRank()),
                                       [&](int64_t loop) { return loopIndex(inner, loop); });
    indices[1] = arith::IndexCastOp::create(inner, inner.getIndexType(), at[0]);
    return Value(tensor::ExtractOp::create(inner, getInput(), indices));
  })};
}

SmallVector<Value> SumAxisOp::decompose(Builder &builder) {
  Input input = leading(getInput());
  input.loops[getAxis()] = rankOf(getInput());
  return {reduction(builder, Reduction::Sum, getType(), input, first)};
}

SmallVector<Value> SpreadAssignmentsOp::decompose(Builder &builder) {
  return {reduction(
      builder, Reduction::Sum, getType(), {{getInput(), {0, 1, 3}}, {getExperts(), {0, 1, 3}}},
      [&](Builder &inner, ValueRange at) -> Value {
        const Value chosen =
            arith::CmpIOp::create(inner, arith::CmpIPredicate::eq, loopIndex(inner, 2),
                                  boundedIndex(inner, at[1], lastSize(getResult())));
        return arith::SelectOp::create(inner, chosen, at[0], Term(inner, at[0]).constant(0));
      })};
}

} // namespace llmc::transformer
