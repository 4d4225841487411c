// The ops that need statistics of a row, in linalg: norms, reductions and the softmax.
#include "dialects/Transformer/Loops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace llmc::transformer {
using namespace loops;
using loops::Builder;
namespace {

/// The statistics that normalise a row. A body's first three elements are those of inputs().
class Moments {
public:
  Moments(Builder &builder, Value rows, const APFloat &eps, bool centered)
      : rows_(leading(rows)), eps_(eps.convertToFloat()), centered_(centered) {
    // Unless the row is centred, the second input is not looked at.
    sum_ = centered ? statistic(builder, Reduction::Sum, rows_, first) : rows_;
    squares_ =
        statistic(builder, Reduction::Sum, {rows_, sum_}, [&](Builder &inner, ValueRange at) {
          const Term difference = deviation(inner, at);
          return Value(difference * difference);
        });
  }

  SmallVector<Input> inputs(ArrayRef<Input> more = {}) const {
    SmallVector<Input> all = {rows_, sum_, squares_};
    llvm::append_range(all, more);
    return all;
  }

  Term mean(Term sum) const {
    return sum / sum.constant(static_cast<double>(lastSize(rows_.tensor)));
  }
  Term factor(Builder &inner, ValueRange at) const {
    const Term variance = mean({inner, at[2]});
    return variance.constant(1) / variance.plus(eps_).apply<math::SqrtOp>();
  }
  Term normalized(Builder &inner, ValueRange at) const {
    const Term difference = deviation(inner, at);
    return difference * factor(inner, at);
  }

private:
  Term deviation(Builder &inner, ValueRange at) const {
    const Term element(inner, at[0]);
    return centered_ ? element - mean({inner, at[1]}) : element;
  }

  Input rows_, sum_, squares_;
  float eps_;
  bool centered_;
};

Input alongRow(Value vector, Value rows) { return {vector, {rankOf(rows) - 1}}; }

/// A row's greatest logit, and the sum of exp(logit - greatest).
std::pair<Input, Input> softmaxStatistics(Builder &builder, const Input &logits) {
  const Input peak = statistic(builder, Reduction::Max, logits, first);
  return {peak,
          statistic(builder, Reduction::Sum, {logits, peak}, [](Builder &inner, ValueRange at) {
            return Value((Term(inner, at[0]) - at[1]).apply<math::ExpOp>());
          })};
}

} // namespace

SmallVector<Value> RmsNormOp::decompose(Builder &builder) {
  const Moments moments(builder, getInput(), getEps(), /*centered=*/false);
  return {parallel(builder, getType(), moments.inputs(alongRow(getGain(), getInput())),
                   [&](Builder &inner, ValueRange at) {
                     const Term normalized = moments.normalized(inner, at), gain(inner, at[3]);
                     return Value(normalized * (getUnitOffset() ? gain.plus(1) : gain));
                   })};
}

SmallVector<Value> LayerNormOp::decompose(Builder &builder) {
  const Moments moments(builder, getInput(), getEps(), /*centered=*/true);
  return {
      parallel(builder, getType(),
               moments.inputs({alongRow(getGain(), getInput()), alongRow(getShift(), getInput())}),
               [&](Builder &inner, ValueRange at) {
                 return Value(moments.normalized(inner, at) * at[3] + at[4]);
               })};
}

SmallVector<Value> NormalizeOp::decompose(Builder &builder) {
  const Moments moments(builder, getInput(), getEps(), getCentered());
  return {parallel(builder, getType(), moments.inputs(), [&](Builder &inner, ValueRange at) {
    return Value(moments.normalized(inner, at));
  })};
}

SmallVector<Value> NormalizeGradientOp::decompose(Builder &builder) {
  const Moments moments(builder, getInput(), getEps(), getCentered());
  const Input gradient = leading(getGradient());
  const Input along = statistic(
      builder, Reduction::Sum, moments.inputs(gradient),
      [&](Builder &inner, ValueRange at) { return Value(moments.normalized(inner, at) * at[3]); });
  SmallVector<Input> inputs = moments.inputs({gradient, along});
  if (getCentered())
    inputs.push_back(statistic(builder, Reduction::Sum, gradient, first));
  return {parallel(builder, getType(), inputs, [&](Builder &inner, ValueRange at) {
    const Term normalized = moments.normalized(inner, at);
    Term across = Term(inner, at[3]) - normalized * moments.mean({inner, at[4]});
    if (getCentered())
      across = across - moments.mean({inner, at[5]});
    return Value(across * moments.factor(inner, at));
  })};
}

SmallVector<Value> SoftmaxOp::decompose(Builder &builder) {
  const auto [peak, mass] = softmaxStatistics(builder, leading(getInput()));
  return {parallel(builder, getType(), {leading(getInput()), peak, mass},
                   [](Builder &inner, ValueRange at) {
                     return Value((Term(inner, at[0]) - at[1]).apply<math::ExpOp>() / at[2]);
                   })};
}

SmallVector<Value> ReduceOp::decompose(Builder &builder) {
  const Input reduced = statistic(builder, getKind(), leading(getInput()), first);
  return {parallel(builder, getType(), reduced, first)};
}

SmallVector<Value> LogprobOp::decompose(Builder &builder) {
  const auto [peak, mass] = softmaxStatistics(builder, leading(getLogits()));
  return {parallel(
      builder, getType(), {leading(getTargets()), peak, mass}, [&](Builder &inner, ValueRange at) {
        const Value target = boundedIndex(inner, at[0], lastSize(getLogits()));
        const Term logit(inner, tensor::ExtractOp::create(
                                    inner, getLogits(),
                                    ValueRange{loopIndex(inner, 0), loopIndex(inner, 1), target}));
        const Term shifted = logit - at[1];
        return Value(shifted - Term(inner, at[2]).apply<math::LogOp>());
      })};
}

SmallVector<Value> LogprobGradientOp::decompose(Builder &builder) {
  const Input logits = leading(getLogits());
  const auto [peak, mass] = softmaxStatistics(builder, logits);
  return {parallel(
      builder, getType(), {logits, peak, mass, leading(getTargets()), leading(getGradient())},
      [&](Builder &inner, ValueRange at) {
        const Term share = (Term(inner, at[0]) - at[1]).apply<math::ExpOp>() / at[2];
        const Value target = boundedIndex(inner, at[3], lastSize(getLogits()));
        const Term isTarget(inner, arith::CmpIOp::create(inner, arith::CmpIPredicate::eq, target,
                                                         loopIndex(inner, 2)));
        const Term one = share.constant(1), zero = share.constant(0);
        return Value((isTarget.apply<arith::SelectOp>(one, zero) - share) * at[4]);
      })};
}

} // namespace llmc::transformer
