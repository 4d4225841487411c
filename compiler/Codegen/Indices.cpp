#include "compiler/Codegen/Indices.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

/// The product of two bounds must not overflow.
constexpr int64_t kLargestBound = std::numeric_limits<int32_t>::max();

Value Indices::constant(int64_t value) { return arith::ConstantIndexOp::create(builder_, value); }

Value Indices::add(Value left, Value right) {
  return builder_.createOrFold<arith::AddIOp>(left, right);
}

Value Indices::times(Value left, int64_t right) {
  return builder_.createOrFold<arith::MulIOp>(left, constant(right));
}

Indices::Range Indices::rangeOf(Value index) {
  if (const std::optional<int64_t> value = getConstantIntValue(index))
    return {*value, *value};
  if (scf::ForOp loop = scf::getForInductionVarOwner(index))
    return {rangeOf(loop.getLowerBound()).least, rangeOf(loop.getUpperBound()).most - 1};
  if (auto least = index.getDefiningOp<arith::MinSIOp>())
    return {0, rangeOf(least.getRhs()).most};
  if (auto rest = index.getDefiningOp<arith::RemUIOp>())
    return {0, rangeOf(rest.getRhs()).most - 1};

  Operation *op = index.getDefiningOp();
  if (!isa_and_nonnull<arith::AddIOp, arith::MulIOp>(op))
    return {};
  const Range left = rangeOf(op->getOperand(0)), right = rangeOf(op->getOperand(1));
  if (left.least < 0 || right.least < 0 || std::max(left.most, right.most) > kLargestBound)
    return {};
  return isa<arith::AddIOp>(op) ? Range{left.least + right.least, left.most + right.most}
                                : Range{left.least * right.least, left.most * right.most};
}

/// Of `index * factor`.
Indices::Terms Indices::separate(Value index, int64_t factor, int64_t divisor) {
  if (factor % divisor == 0)
    return {times(index, factor / divisor), constant(0)};
  if (auto matmul = index.getDefiningOp<arith::MulIOp>())
    if (const std::optional<int64_t> by = getConstantIntValue(matmul.getRhs()); by > 0)
      return separate(matmul.getLhs(), factor * *by, divisor);
  // A sum with a negative constant stays whole, or its rest would be negative.
  if (auto sum = index.getDefiningOp<arith::AddIOp>(); sum && rangeOf(sum.getRhs()).least >= 0) {
    const Terms left = separate(sum.getLhs(), factor, divisor);
    const Terms right = separate(sum.getRhs(), factor, divisor);
    return {add(left.multiple, right.multiple), add(left.rest, right.rest)};
  }
  return {constant(0), times(index, factor)};
}

Value Indices::divide(Value left, int64_t right) {
  const auto [multiple, rest] = separate(left, 1, right);
  if (rangeOf(rest).most < right)
    return multiple;
  return builder_.createOrFold<arith::DivUIOp>(left, constant(right));
}

Value Indices::remainder(Value left, int64_t right) {
  const Value rest = separate(left, 1, right).rest;
  if (rangeOf(rest).most < right)
    return rest;
  return builder_.createOrFold<arith::RemUIOp>(left, constant(right));
}

Value Indices::isBelow(Value left, Value right) {
  return builder_.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, left, right);
}

SmallVector<Value> Indices::split(Value flat, ArrayRef<int64_t> shape) {
  SmallVector<Value> indices(shape.size(), flat);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    indices[axis - 1] = remainder(indices[0], shape[axis - 1]);
    indices[0] = divide(indices[0], shape[axis - 1]);
  }
  return indices;
}

SmallVector<Value> Indices::inRow(Type type, Value row, ValueRange within) {
  SmallVector<Value> indices;
  // A rank's program holds one replica.
  if (hasTokenAxes(type))
    indices = {constant(0), row};
  llvm::append_range(indices, within);
  return indices;
}

} // namespace llmc
