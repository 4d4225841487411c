// The derivatives of upstream's elementwise ops, attached from outside.
#include "dialects/Transformer/Formula.h"

#include <numbers>

using namespace mlir;

namespace llmc::transformer {
namespace {

using Gradients = SmallVector<Value>;
using Predicate = arith::CmpFPredicate;

/// `g` is the gradient of the result `y`; `a` and `b` are the first two operands.
struct Terms {
  Term g, y, a, b;
};
using Rule = Gradients (*)(const Terms &);

template <typename Op>
struct Model : DifferentiableOpInterface::ExternalModel<Model<Op>, Op> {
  static inline std::atomic<Rule> rule;

  Gradients buildGradients(Operation *op, ImplicitLocOpBuilder &builder, Value gradient) const {
    const auto term = [&](Value value) { return Term(builder, value); };
    return rule.load()({term(gradient), term(op->getResult(0)), term(op->getOperand(0)),
                        term(op->getOperand(op->getNumOperands() > 1 ? 1 : 0))});
  }
};

template <typename... Ops>
void define(MLIRContext &context, Rule rule) {
  ((Model<Ops>::rule = rule, Ops::template attachInterface<Model<Ops>>(context)), ...);
}

/// As in PyTorch, equal operands of a maximum or minimum get half each.
Gradients ofExtremum(const Terms &at) {
  const Term half = at.g.times(0.5).where(at.a, Predicate::OEQ, at.b);
  return {at.g.where(at.a, Predicate::OEQ, at.y) - half,
          at.g.where(at.b, Predicate::OEQ, at.y) - half};
}

/// As in PyTorch, a base of 0 gives no NaN where the power is flat.
Gradients ofPower(const Terms &at) {
  const Term zero = at.g.constant(0), lowered = at.a.apply<math::PowFOp>(at.b.plus(-1));
  const Term logarithm = at.a.apply<math::LogOp>().where(at.a, Predicate::UNE, zero);
  return {at.g * at.b * lowered.where(at.b, Predicate::UNE, zero), at.g * at.y * logarithm};
}

void defineArithmetic(MLIRContext &context) {
  define<arith::AddFOp>(context, [](const Terms &at) { return Gradients{at.g, at.g}; });
  define<arith::SubFOp>(context, [](const Terms &at) { return Gradients{at.g, -at.g}; });
  define<arith::NegFOp>(context, [](const Terms &at) { return Gradients{-at.g}; });
  define<arith::MulFOp>(context,
                        [](const Terms &at) { return Gradients{at.g * at.b, at.g * at.a}; });
  define<arith::DivFOp>(
      context, [](const Terms &at) { return Gradients{at.g / at.b, -(at.g * at.y / at.b)}; });
  define<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp, arith::MinNumFOp>(context,
                                                                                   ofExtremum);
  define<arith::SelectOp>(context, [](const Terms &at) {
    const Term zero = at.g.constant(0);
    return Gradients{Value(), at.a.apply<arith::SelectOp>(at.g, zero),
                     at.a.apply<arith::SelectOp>(zero, at.g)};
  });
  define<math::FmaOp>(context,
                      [](const Terms &at) { return Gradients{at.g * at.b, at.g * at.a, at.g}; });
  define<math::ClampFOp>(context, [](const Terms &at) {
    const Term inside = at.g.where(at.a, Predicate::OEQ, at.y), clamped = at.g - inside;
    const Term below = clamped.where(at.b, Predicate::OEQ, at.y);
    return Gradients{inside, below, clamped - below};
  });
  define<math::AbsFOp>(context, [](const Terms &at) {
    const Term zero = at.g.constant(0), rising = at.g.where(at.a, Predicate::OGT, zero);
    return Gradients{rising - at.g.where(at.a, Predicate::OLT, zero)};
  });
  define<math::FloorOp, math::CeilOp, math::RoundOp, math::RoundEvenOp, math::TruncOp>(
      context, [](const Terms &) { return Gradients{Value()}; });
}

void defineFunctions(MLIRContext &context) {
  using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;
  define<math::ExpOp>(context, [](const Terms &at) { return Gradients{at.g * at.y}; });
  define<math::Exp2Op>(context, [](const Terms &at) { return Gradients{at.g * at.y.times(ln2)}; });
  define<math::ExpM1Op>(context, [](const Terms &at) { return Gradients{at.g * at.y.plus(1)}; });
  define<math::LogOp>(context, [](const Terms &at) { return Gradients{at.g / at.a}; });
  define<math::Log2Op>(context, [](const Terms &at) { return Gradients{at.g / at.a.times(ln2)}; });
  define<math::Log10Op>(context,
                        [](const Terms &at) { return Gradients{at.g / at.a.times(ln10)}; });
  define<math::Log1pOp>(context, [](const Terms &at) { return Gradients{at.g / at.a.plus(1)}; });
  define<math::SqrtOp>(context, [](const Terms &at) { return Gradients{at.g / at.y.times(2)}; });
  define<math::RsqrtOp>(
      context, [](const Terms &at) { return Gradients{at.g * (at.y / at.a).times(-0.5)}; });
  define<math::SinOp>(context,
                      [](const Terms &at) { return Gradients{at.g * at.a.apply<math::CosOp>()}; });
  define<math::CosOp>(context,
                      [](const Terms &at) { return Gradients{at.g * -at.a.apply<math::SinOp>()}; });
  define<math::TanhOp>(context,
                       [](const Terms &at) { return Gradients{at.g * (-(at.y * at.y)).plus(1)}; });
  define<math::AtanOp>(context,
                       [](const Terms &at) { return Gradients{at.g / (at.a * at.a).plus(1)}; });
  define<math::ErfOp>(context, [](const Terms &at) {
    return Gradients{at.g * (-(at.a * at.a)).apply<math::ExpOp>().times(2 * inv_sqrtpi)};
  });
  define<math::PowFOp>(context, ofPower);
}

} // namespace

void attachElementwiseGradients(MLIRContext &context) {
  defineArithmetic(context);
  defineFunctions(context);
}

} // namespace llmc::transformer
