// The derivatives of matmuls, norms, experts and views.
#include "dialects/Transformer/Gradients.h"

#include "dialects/Transformer/Formula.h"

using namespace mlir;

namespace llmc::transformer {
namespace {

using Builder = ImplicitLocOpBuilder;

Term spread(Builder &builder, Value value, Value like) {
  return {builder, BroadcastOp::create(builder, like.getType(), value)};
}

Value reshaped(Builder &builder, Value value, Type type) {
  return value.getType() == type ? value : ReshapeOp::create(builder, type, value);
}

/// The row's sum or maximum, in each of the columns of `like`.
Term overRow(Builder &builder, Reduction kind, Value rows, Value like) {
  return spread(builder, ReduceOp::create(builder, kind, rows), like);
}

/// The gradients of a norm's input and gain, where `factor` is what it multiplies by.
SmallVector<Value> normGradients(Builder &builder, Value gradient, Value input, Value gain,
                                 Term factor, FloatAttr eps, bool centered) {
  const Term normalized(builder, NormalizeOp::create(builder, input, eps.getValue(), centered));
  const Value ofGain = sumToShape(builder, normalized * gradient, tensorType(gain));
  return {NormalizeGradientOp::create(builder, factor * gradient, input, eps.getValue(), centered),
          ofGain};
}

} // namespace

Value sumToShape(Builder &builder, Value gradient, RankedTensorType type) {
  const ArrayRef<int64_t> wanted = tokenShape(type);
  SmallVector<int64_t> shape(tokenShape(gradient.getType()));
  const size_t added = shape.size() - wanted.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == (axis < added ? 1 : wanted[axis - added]))
      continue;
    shape[axis] = 1;
    gradient = SumAxisOp::create(builder, withTokenShape(gradient.getType(), shape), gradient,
                                 kTokenAxes + axis);
  }
  return hasTokenAxes(type) ? reshaped(builder, gradient, type)
                            : SumTokensOp::create(builder, type, gradient);
}

Value zerosOf(Builder &builder, Type type) {
  if (hasTokenAxes(type))
    return SplatOp::create(builder, type, builder.getF32FloatAttr(0));
  return arith::ConstantOp::create(builder, builder.getZeroAttr(type));
}

SmallVector<Value> EmbeddingOp::buildGradients(Builder &builder, Value gradient) {
  if (getScale())
    gradient = Term(builder, gradient).times(getScale()->convertToFloat());
  return {Value(), ScatterRowsOp::create(builder, getTable().getType(), gradient, getIds())};
}

SmallVector<Value> LinearOp::buildGradients(Builder &builder, Value gradient) {
  const Value rows = getTransposed() ? getInput() : gradient;
  const Value columns = getTransposed() ? gradient : getInput();
  return {LinearOp::create(builder, gradient, getWeight(), !getTransposed()),
          OuterProductOp::create(builder, getWeight().getType(), rows, columns, Value())};
}

SmallVector<Value> ExpertLinearOp::buildGradients(Builder &builder, Value gradient) {
  const Value rows = getTransposed() ? getInput() : gradient;
  const Value columns = getTransposed() ? gradient : getInput();
  const Value perAssignment =
      ExpertLinearOp::create(builder, gradient, getWeight(), getExperts(), !getTransposed());
  return {sumToShape(builder, perAssignment, getInput().getType()),
          OuterProductOp::create(builder, getWeight().getType(), rows, columns, getExperts()),
          Value()};
}

SmallVector<Value> ExpertBiasOp::buildGradients(Builder &builder, Value gradient) {
  return {Value(), ScatterRowsOp::create(builder, getTable().getType(), gradient, getExperts())};
}

SmallVector<Value> BiasOp::buildGradients(Builder &builder, Value gradient) {
  return {gradient, sumToShape(builder, gradient, getBias().getType())};
}

SmallVector<Value> RmsNormOp::buildGradients(Builder &builder, Value gradient) {
  const Term gain = spread(builder, getGain(), gradient);
  return normGradients(builder, gradient, getInput(), getGain(),
                       getUnitOffset() ? gain.plus(1) : gain, getEpsAttr(), /*centered=*/false);
}

SmallVector<Value> LayerNormOp::buildGradients(Builder &builder, Value gradient) {
  const Value ofShift = sumToShape(builder, gradient, getShift().getType());
  SmallVector<Value> gradients =
      normGradients(builder, gradient, getInput(), getGain(), spread(builder, getGain(), gradient),
                    getEpsAttr(), /*centered=*/true);
  gradients.push_back(ofShift);
  return gradients;
}

SmallVector<Value> ReduceOp::buildGradients(Builder &builder, Value gradient) {
  const Term share = spread(builder, gradient, getInput());
  if (getKind() == Reduction::Sum)
    return {share};
  // Equal maxima share the gradient evenly.
  const Term isPeak = share.constant(1).where(getInput(), arith::CmpFPredicate::OEQ,
                                              spread(builder, getResult(), getInput()));
  const Term peaks = overRow(builder, Reduction::Sum, isPeak, isPeak);
  return {share * isPeak / peaks};
}

SmallVector<Value> SoftmaxOp::buildGradients(Builder &builder, Value gradient) {
  const Term shares(builder, getResult()), weighted = shares * gradient;
  const Term pull = shares * overRow(builder, Reduction::Sum, weighted, weighted);
  return {weighted - pull};
}

SmallVector<Value> TakeOp::buildGradients(Builder &builder, Value gradient) {
  return {SpreadAssignmentsOp::create(builder, getInput().getType(), gradient, getExperts()),
          Value()};
}

/// The chosen weights are a softmax: over the chosen logits if renormalised, else over all.
SmallVector<Value> RouteOp::buildGradients(Builder &builder, Value gradient) {
  const auto toColumns = [&](Value assignments) {
    return Term(builder, SpreadAssignmentsOp::create(builder, getLogits().getType(), assignments,
                                                     getExperts()));
  };
  const Term weighted = Term(builder, getWeights()) * gradient;
  const Term total = overRow(builder, Reduction::Sum, weighted, getLogits());
  Term shares = toColumns(getWeights());
  if (!getRenormalize()) {
    const Term peak = overRow(builder, Reduction::Max, getLogits(), getLogits());
    shares = (Term(builder, getLogits()) - peak).apply<math::ExpOp>();
    shares = shares / overRow(builder, Reduction::Sum, shares, shares);
  }
  const Term pull = shares * total;
  return {toColumns(weighted) - pull};
}

SmallVector<Value> MixExpertsOp::buildGradients(Builder &builder, Value gradient) {
  const Term perAssignment = spread(builder, gradient, getInput());
  const Value weights = reshaped(builder, getWeights(), withLastSize(getInput().getType(), 1));
  const Value alignment = ReduceOp::create(builder, Reduction::Sum, perAssignment * getInput());
  return {perAssignment * spread(builder, weights, getInput()),
          reshaped(builder, alignment, getWeights().getType())};
}

SmallVector<Value> LogprobOp::buildGradients(Builder &builder, Value gradient) {
  return {LogprobGradientOp::create(builder, gradient, getLogits(), getTargets()), Value()};
}

SmallVector<Value> ShardOp::buildGradients(Builder &, Value gradient) { return {gradient}; }

SmallVector<Value> ReshapeOp::buildGradients(Builder &builder, Value gradient) {
  return {reshaped(builder, gradient, getInput().getType())};
}

SmallVector<Value> SliceOp::buildGradients(Builder &builder, Value gradient) {
  SmallVector<Value> parts;
  const auto pad = [&](int64_t size) {
    if (size > 0)
      parts.push_back(zerosOf(builder, withLastSize(getType(), size)));
  };
  pad(getBegin());
  parts.push_back(gradient);
  pad(lastSize(getInput()) - getEnd());
  return {ConcatOp::create(builder, parts)};
}

SmallVector<Value> ConcatOp::buildGradients(Builder &builder, Value gradient) {
  SmallVector<Value> gradients;
  int64_t begin = 0;
  for (const Value input : getInputs()) {
    gradients.push_back(SliceOp::create(builder, gradient, begin, begin + lastSize(input)));
    begin += lastSize(input);
  }
  return gradients;
}

SmallVector<Value> BroadcastOp::buildGradients(Builder &builder, Value gradient) {
  return {sumToShape(builder, gradient, getInput().getType())};
}

} // namespace llmc::transformer
