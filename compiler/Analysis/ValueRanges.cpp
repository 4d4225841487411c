#include "compiler/Analysis/ValueRanges.h"

#include "dialects/Transformer/Transformer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

using Reals = ValueRanges::Reals;

unsigned bitsOf(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }

ConstantIntRanges integersBetween(int64_t least, int64_t most, unsigned bits, bool isSigned) {
  return ConstantIntRanges::range(APInt(bits, least, isSigned), APInt(bits, most, isSigned),
                                  isSigned);
}

Reals only(double value) { return std::isnan(value) ? Reals() : Reals{value, value, false}; }

Reals hull(Reals one, Reals other) {
  return {std::min(one.least, other.least), std::max(one.most, other.most),
          one.mayBeNan || other.mayBeNan};
}

/// Any value may be stored as bf16 between two kernels, and f16 and f32 hold all that it does of a
/// number of moderate size.
Reals roundedOutwards(Reals range) {
  const auto round = [](double value, APFloat::roundingMode mode) {
    APFloat rounded(value);
    bool losesInfo = false;
    rounded.convert(APFloat::BFloat(), mode, &losesInfo);
    return rounded.convertToDouble();
  };
  return {round(range.least, APFloat::rmTowardNegative),
          round(range.most, APFloat::rmTowardPositive), range.mayBeNan};
}

/// For a function that is monotonic in each operand.
Reals atCorners(Reals left, Reals right, function_ref<double(double, double)> function) {
  for (const Reals range : {left, right})
    if (range.mayBeNan || std::isinf(range.least) || std::isinf(range.most))
      return {};
  return hull(hull(only(function(left.least, right.least)), only(function(left.least, right.most))),
              hull(only(function(left.most, right.least)), only(function(left.most, right.most))));
}

/// Of `maxnumf` or `minnumf`, which give the other operand for NaN.
Reals extremum(Reals left, Reals right, bool greatest) {
  const auto pick = [&](double one, double other) {
    return greatest ? std::max(one, other) : std::min(one, other);
  };
  Reals range{pick(left.least, right.least), pick(left.most, right.most), false};
  range = left.mayBeNan ? hull(range, right) : range;
  range = right.mayBeNan ? hull(range, left) : range;
  range.mayBeNan = left.mayBeNan && right.mayBeNan;
  return range;
}

/// The least and the greatest result of a conversion to an integer.
std::pair<double, double> limitsOf(Operation *conversion) {
  const double count = std::ldexp(1, static_cast<int>(bitsOf(conversion->getResult(0))));
  return isa<arith::FPToSIOp>(conversion) ? std::pair(-count / 2, count / 2 - 1)
                                          : std::pair(0.0, count - 1);
}

/// Calls `visit` with each distinct element at least once.
template <typename Element>
void forEachElement(arith::ConstantOp constant, function_ref<void(const Element &)> visit) {
  const auto values = cast<DenseElementsAttr>(constant.getValue());
  if (values.isSplat())
    return visit(values.getSplatValue<Element>());
  for (const Element &value : values.getValues<Element>())
    visit(value);
}

/// A `select` that tests a value against zero knows, on one side, that it is not zero.
void excludeTestedZero(arith::SelectOp select, const ValueRanges &ranges,
                       MutableArrayRef<IntegerValueRange> operands) {
  using Predicate = arith::CmpIPredicate;
  auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
  if (!test || (test.getPredicate() != Predicate::eq && test.getPredicate() != Predicate::ne))
    return;
  const unsigned side = test.getPredicate() == Predicate::ne ? 1 : 2;
  if (select->getOperand(side) != test.getLhs() || !ranges.ofInteger(test.getRhs()).umax().isZero())
    return;
  if (const ConstantIntRanges known = operands[side].getValue();
      known.umin().isZero() && !known.umax().isZero())
    operands[side] = ConstantIntRanges::fromUnsigned(known.umin() + 1, known.umax());
}

} // namespace

bool dividesSigned(Operation *op) {
  return isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp>(op);
}

bool dividesIntegers(Operation *op) {
  return dividesSigned(op) || isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op);
}

ValueRanges::ValueRanges(Value tokens, int64_t vocabulary, int64_t positions)
    : positions_(positions) {
  integers_.try_emplace(tokens, integersBetween(0, vocabulary - 1, bitsOf(tokens), true));
}

ConstantIntRanges ValueRanges::ofInteger(Value value) const {
  const auto known = integers_.find(value);
  return known == integers_.end() ? ConstantIntRanges::maxRange(bitsOf(value)) : known->second;
}

void ValueRanges::copy(ValueRange from, ValueRange to) {
  for (const auto [source, target] : llvm::zip(from, to))
    if (getElementTypeOrSelf(source).isF32())
      reals_.insert_or_assign(target, reals_.lookup(source));
    else
      integers_.insert_or_assign(target, ofInteger(source));
}

void ValueRanges::infer(Operation *op) {
  if (op->getNumResults() != 1)
    return;
  const Value result = op->getResult(0);
  if (getElementTypeOrSelf(result).isF32())
    reals_.insert_or_assign(result, roundedOutwards(inferReals(op)));
  else
    integers_.insert_or_assign(result, inferInteger(op));
}

ConstantIntRanges ValueRanges::inferInteger(Operation *op) const {
  const unsigned bits = bitsOf(op->getResult(0));
  if (isa<PositionsOp>(op))
    return integersBetween(0, positions_ - 1, bits, true);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    std::optional<ConstantIntRanges> all;
    forEachElement<APInt>(constant, [&](const APInt &value) {
      const ConstantIntRanges one = ConstantIntRanges::constant(value);
      all = all.value_or(one).rangeUnion(one);
    });
    return all.value_or(ConstantIntRanges::maxRange(bits));
  }
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op)) {
    Reals range = reals_.lookup(op->getOperand(0));
    range = range.mayBeNan ? hull(range, only(0)) : range;
    const auto saturate = [limits = limitsOf(op)](double value) {
      return static_cast<int64_t>(std::clamp(value, limits.first, limits.second));
    };
    return integersBetween(saturate(range.least), saturate(range.most), bits,
                           isa<arith::FPToSIOp>(op));
  }
  // Ids have no constants of their own, so models make 0 and 1 in these ways.
  if (op->getNumOperands() == 2 && op->getOperand(0) == op->getOperand(1)) {
    const APInt zero = APInt::getZero(bits);
    if (isa<arith::SubIOp, arith::XOrIOp>(op))
      return ConstantIntRanges::constant(zero);
    if (auto test = dyn_cast<arith::CmpIOp>(op))
      return ConstantIntRanges::constant(
          arith::applyCmpPredicate(test.getPredicate(), zero, zero) ? ~zero : zero);
  }

  ConstantIntRanges range = ConstantIntRanges::maxRange(bits);
  auto rule = dyn_cast<InferIntRangeInterface>(op);
  if (!rule || llvm::any_of(op->getOperands(),
                            [](Value each) { return getElementTypeOrSelf(each).isF32(); }))
    return range;
  SmallVector<IntegerValueRange> operands;
  for (const Value operand : op->getOperands())
    operands.emplace_back(ofInteger(operand));
  if (auto select = dyn_cast<arith::SelectOp>(op))
    excludeTestedZero(select, *this, operands);
  rule.inferResultRangesFromOptional(operands, [&](Value, const IntegerValueRange &inferred) {
    if (!inferred.isUninitialized())
      range = inferred.getValue();
  });
  return range;
}

Reals ValueRanges::inferReals(Operation *op) const {
  const auto operand = [&](unsigned number) { return reals_.lookup(op->getOperand(number)); };
  if (auto splat = dyn_cast<SplatOp>(op))
    return only(splat.getValue().convertToDouble());
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    std::optional<Reals> all;
    forEachElement<APFloat>(constant, [&](const APFloat &value) {
      const Reals one = only(value.convertToDouble());
      all = hull(all.value_or(one), one);
    });
    return all.value_or(Reals());
  }
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
    const ConstantIntRanges range = ofInteger(op->getOperand(0));
    return isa<arith::SIToFPOp>(op)
               ? Reals{range.smin().signedRoundToDouble(), range.smax().signedRoundToDouble(),
                       false}
               : Reals{range.umin().roundToDouble(), range.umax().roundToDouble(), false};
  }
  if (isa<ReshapeOp, SliceOp, BroadcastOp, ConcatOp, ShardOp>(op)) {
    Reals all = operand(0);
    for (const Value input : op->getOperands())
      all = hull(all, reals_.lookup(input));
    return all;
  }
  if (isa<arith::SelectOp>(op))
    return hull(operand(1), operand(2));
  if (isa<arith::NegFOp>(op))
    return {-operand(0).most, -operand(0).least, operand(0).mayBeNan};
  if (isa<math::FloorOp, math::CeilOp, math::RoundOp, math::RoundEvenOp, math::TruncOp>(op))
    return {std::floor(operand(0).least), std::ceil(operand(0).most), operand(0).mayBeNan};
  if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
    return extremum(operand(0), operand(1), isa<arith::MaxNumFOp>(op));
  if (isa<arith::AddFOp>(op))
    return atCorners(operand(0), operand(1), std::plus());
  if (isa<arith::SubFOp>(op))
    return atCorners(operand(0), operand(1), std::minus());
  if (isa<arith::MulFOp>(op))
    return atCorners(operand(0), operand(1), std::multiplies());
  if (isa<arith::DivFOp>(op) && (operand(1).least > 0 || operand(1).most < 0))
    return atCorners(operand(0), operand(1), std::divides());
  if (isa<math::SqrtOp>(op) && operand(0).least >= 0)
    return {std::sqrt(operand(0).least), std::sqrt(operand(0).most), operand(0).mayBeNan};
  return {};
}

} // namespace llmc
