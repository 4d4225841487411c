// The activation functions and the composites around them: decompositions and derivatives.
#include "dialects/Transformer/Gradients.h"
#include "dialects/Transformer/Loops.h"

#include <numbers>

using namespace mlir;

namespace llmc::transformer {
using loops::Builder;
namespace {

/// sqrt(2 / pi), and the cubic coefficient of the tanh form of GELU.
constexpr double kGeluScale = 0.7978845608028654, kGeluCubic = 0.044715;

Term sigmoid(Term x) {
  const Term denominator = (-x).apply<math::ExpOp>().plus(1);
  return x.constant(1) / denominator;
}

/// SiLU and the GELUs are `x * gate(x)`.
Term gateOf(Nonlinearity function, Term x) {
  if (function == Nonlinearity::Silu)
    return sigmoid(x);
  const Term odd =
      function == Nonlinearity::GeluErf
          ? x.times(1 / std::numbers::sqrt2).apply<math::ErfOp>()
          : (x * (x * x).times(kGeluCubic).plus(1)).times(kGeluScale).apply<math::TanhOp>();
  return odd.plus(1).times(0.5);
}

Term slopeOfGate(Nonlinearity function, Term x, Term gate) {
  if (function == Nonlinearity::GeluErf)
    return (x * x).times(-0.5).apply<math::ExpOp>().times(kGeluScale / 2);
  const Term logistic = gate * (gate.constant(1) - gate);
  if (function == Nonlinearity::Silu)
    return logistic;
  return logistic * (x * x).times(3 * kGeluCubic).plus(1).times(2 * kGeluScale);
}

Term withBias(Builder &builder, Value input, Value bias) {
  return {builder, bias ? BiasOp::create(builder, input, bias) : input};
}

Term activated(Builder &builder, Nonlinearity function, Value input) {
  return {builder, ActivationOp::create(builder, function, input)};
}

} // namespace

SmallVector<Value> ActivationOp::decompose(Builder &builder) {
  return {loops::parallel(builder, getType(), loops::leading(getInput()),
                          [&](Builder &inner, ValueRange at) -> Value {
                            const Term x(inner, at[0]);
                            if (getFunction() == Nonlinearity::Relu)
                              return x.apply<arith::MaximumFOp>(x.constant(0));
                            if (getFunction() == Nonlinearity::Sigmoid)
                              return sigmoid(x);
                            return x * gateOf(getFunction(), x);
                          })};
}

SmallVector<Value> ActivationOp::buildGradients(Builder &builder, Value gradient) {
  return {ActivationGradientOp::create(builder, getFunction(), gradient, getInput())};
}

SmallVector<Value> ActivationGradientOp::decompose(Builder &builder) {
  return {loops::parallel(builder, getType(),
                          {loops::leading(getGradient()), loops::leading(getInput())},
                          [&](Builder &inner, ValueRange at) -> Value {
                            const Term gradient(inner, at[0]), x(inner, at[1]);
                            if (getFunction() == Nonlinearity::Relu)
                              return gradient.where(x, arith::CmpFPredicate::OGT, x.constant(0));
                            if (getFunction() == Nonlinearity::Sigmoid)
                              return gradient * slopeOfGate(Nonlinearity::Silu, x, sigmoid(x));
                            const Term gate = gateOf(getFunction(), x);
                            return gradient * (gate + x * slopeOfGate(getFunction(), x, gate));
                          })};
}

SmallVector<Value> BiasGeluOp::decompose(Builder &builder) {
  return {activated(builder, getFunction(), withBias(builder, getInput(), getBias()))};
}

SmallVector<Value> BiasGeluOp::buildGradients(Builder &builder, Value gradient) {
  const Value inner =
      BiasGeluGradientOp::create(builder, getFunction(), gradient, getInput(), getBias());
  return {inner, sumToShape(builder, inner, getBias().getType())};
}

SmallVector<Value> BiasGeluGradientOp::decompose(Builder &builder) {
  return {ActivationGradientOp::create(builder, getFunction(), getGradient(),
                                       withBias(builder, getInput(), getBias()))};
}

SmallVector<Value> GluOp::decompose(Builder &builder) {
  const Term gate = activated(builder, getFunction(), withBias(builder, getGate(), getGateBias()));
  return {gate * withBias(builder, getUp(), getUpBias())};
}

SmallVector<Value> GluOp::buildGradients(Builder &builder, Value gradient) {
  SmallVector<Value> gradients;
  for (const bool ofUp : {false, true})
    gradients.push_back(GluGradientOp::create(builder, getFunction(), gradient, getGate(), getUp(),
                                              getGateBias(), getUpBias(), ofUp));
  if (getGateBias())
    gradients.push_back(sumToShape(builder, gradients[0], getGateBias().getType()));
  if (getUpBias())
    gradients.push_back(sumToShape(builder, gradients[1], getUpBias().getType()));
  return gradients;
}

SmallVector<Value> GluGradientOp::decompose(Builder &builder) {
  const Term gate = withBias(builder, getGate(), getGateBias());
  if (getOfUp())
    return {activated(builder, getFunction(), gate) * getGradient()};
  const Term scaled = withBias(builder, getUp(), getUpBias()) * getGradient();
  return {ActivationGradientOp::create(builder, getFunction(), scaled, gate)};
}

} // namespace llmc::transformer
