#include "dialects/Transformer/Loops.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace llmc::transformer::loops {

Input leading(Value tensor) { return {tensor, to_vector(llvm::seq<int64_t>(rankOf(tensor)))}; }

namespace {

Value emptyLike(Builder &builder, RankedTensorType type) {
  if (!hasTokenAxes(type))
    return tensor::EmptyOp::create(builder, type, ValueRange());
  auto extent = ExtentOp::create(builder, rowsOf(type));
  return tensor::EmptyOp::create(builder, type, extent.getResults());
}

/// Loops over the axes of `init`, and with `reduces` over one more, innermost. The body of
/// a reduction gets its running value last.
linalg::GenericOp generic(Builder &builder, Value init, ArrayRef<Input> inputs, bool reduces,
                          Body body) {
  SmallVector<utils::IteratorType> iterators(rankOf(init), utils::IteratorType::parallel);
  if (reduces)
    iterators.push_back(utils::IteratorType::reduction);
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  const auto addMap = [&](const Input &input) {
    const auto indices = llvm::map_to_vector(input.loops, [&](int64_t loop) {
      return loop == kFixed ? builder.getAffineConstantExpr(0) : builder.getAffineDimExpr(loop);
    });
    maps.push_back(AffineMap::get(iterators.size(), 0, indices, builder.getContext()));
  };
  for (const Input &input : inputs) {
    tensors.push_back(input.tensor);
    addMap(input);
  }
  addMap(leading(init));
  return linalg::GenericOp::create(builder, init.getType(), tensors, init, maps, iterators,
                                   [&](OpBuilder &nested, Location location, ValueRange elements) {
                                     Builder inner(location, nested);
                                     linalg::YieldOp::create(inner, body(inner, elements));
                                   });
}

} // namespace

Value parallel(Builder &builder, RankedTensorType type, ArrayRef<Input> inputs, Body body) {
  return generic(builder, emptyLike(builder, type), inputs, false, body).getResult(0);
}

Value reduction(Builder &builder, Reduction kind, RankedTensorType type, ArrayRef<Input> inputs,
                Body term) {
  const float start = kind == Reduction::Sum ? 0 : -std::numeric_limits<float>::infinity();
  const Value init = parallel(builder, type, {}, [&](Builder &inner, ValueRange) -> Value {
    return arith::ConstantOp::create(inner, inner.getF32FloatAttr(start));
  });
  const auto combine = [&](Builder &inner, ValueRange elements) -> Value {
    const Term running(inner, elements.back());
    const Value next = term(inner, elements);
    return kind == Reduction::Sum ? running + next : running.apply<arith::MaximumFOp>(next);
  };
  return generic(builder, init, inputs, true, combine).getResult(0);
}

Input statistic(Builder &builder, Reduction kind, ArrayRef<Input> inputs, Body term) {
  const Type rows = inputs[0].tensor.getType();
  const Value result =
      reduction(builder, kind, withTokenShape(rows, tokenShape(rows).drop_back()), inputs, term);
  result.getDefiningOp()->setAttr(kRowStatistic, builder.getUnitAttr());
  return leading(result);
}

Value first(Builder &, ValueRange elements) { return elements[0]; }
Value product(Builder &builder, ValueRange elements) {
  return Term(builder, elements[0]) * elements[1];
}

Value loopIndex(Builder &builder, int64_t loop) { return linalg::IndexOp::create(builder, loop); }

Value boundedIndex(Builder &builder, Value number, int64_t size) {
  const Value last = arith::ConstantIntOp::create(builder, size - 1, 32);
  return arith::IndexCastOp::create(builder, builder.getIndexType(),
                                    arith::MinUIOp::create(builder, number, last));
}

} // namespace llmc::transformer::loops
