#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SPLITPROJECTIONS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// The slices that use `value`, if nothing else does and no two overlap. Overlapping ones would
/// load some rows twice.
SmallVector<SliceOp> disjointSlices(Value value) {
  SmallVector<SliceOp> slices;
  for (Operation *user : value.getUsers()) {
    if (!isa<SliceOp>(user))
      return {};
    slices.push_back(cast<SliceOp>(user));
  }
  llvm::sort(slices,
             [](SliceOp left, SliceOp right) { return left.getBegin() < right.getBegin(); });
  for (size_t index = 1; index < slices.size(); ++index)
    if (slices[index].getBegin() < slices[index - 1].getEnd())
      return {};
  return slices;
}

Value rowsOfWeight(OpBuilder &builder, WeightOp weight, SliceOp slice) {
  const RankedTensorType whole = weight.getType();
  auto part = cast<WeightOp>(builder.clone(*weight));
  SmallVector<int64_t> sizes(whole.getShape());
  sizes[0] = lastSize(slice);
  part.getResult().setType(whole.clone(sizes));
  part.setFirstRow(weight.getFirstRow().value_or(0) + slice.getBegin());
  part.setStoredRows(weight.getStoredRows().value_or(whole.getDimSize(0)));
  return part;
}

/// The same columns of `input`, which may be an operand of its concatenation.
Value sameColumns(ImplicitLocOpBuilder &builder, Value input, SliceOp slice) {
  uint64_t begin = 0;
  if (auto joined = input.getDefiningOp<ConcatOp>())
    for (const Value part : joined.getInputs())
      if (std::exchange(begin, begin + lastSize(part)) == slice.getBegin() &&
          begin == slice.getEnd())
        return part;
  return SliceOp::create(builder, input, slice.getBegin(), slice.getEnd());
}

void split(CausalConvOp convolution) {
  auto filter = convolution.getFilter().getDefiningOp<WeightOp>();
  auto activation = convolution->hasOneUse() ? dyn_cast<ActivationOp>(*convolution->user_begin())
                                             : ActivationOp();
  if (!filter || isTraining(convolution))
    return;
  ImplicitLocOpBuilder builder(convolution.getLoc(), convolution);
  for (SliceOp slice : disjointSlices(activation ? activation.getResult() : Value(convolution))) {
    const Value input = sameColumns(builder, convolution.getInput(), slice);
    Value part = CausalConvOp::create(builder, input, rowsOfWeight(builder, filter, slice));
    if (activation)
      part = ActivationOp::create(builder, activation.getLoc(), activation.getFunction(), part);
    slice.replaceAllUsesWith(part);
  }
}

void split(LinearOp linear) {
  auto weight = linear.getWeight().getDefiningOp<WeightOp>();
  auto bias = linear->hasOneUse() ? dyn_cast<BiasOp>(*linear->user_begin()) : BiasOp();
  auto biasWeight = bias ? bias.getBias().getDefiningOp<WeightOp>() : WeightOp();
  if (!weight || linear.getTransposed() || isTraining(linear) || (bias && !biasWeight))
    return;
  OpBuilder builder(linear);
  for (SliceOp slice : disjointSlices(bias ? bias.getResult() : Value(linear))) {
    Value part = LinearOp::create(builder, linear.getLoc(), linear.getInput(),
                                  rowsOfWeight(builder, weight, slice));
    if (bias)
      part = BiasOp::create(builder, bias.getLoc(), part, rowsOfWeight(builder, biasWeight, slice));
    slice.replaceAllUsesWith(part);
  }
}

struct SplitProjections : impl::SplitProjectionsBase<SplitProjections> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      for (const CausalConvOp convolution : llvm::to_vector(function.getOps<CausalConvOp>()))
        split(convolution);
      eraseDeadOps(function.front());
      for (const LinearOp linear : llvm::to_vector(function.getOps<LinearOp>()))
        split(linear);
      eraseDeadOps(function.front());
    }
  }
};

} // namespace
} // namespace llmc
