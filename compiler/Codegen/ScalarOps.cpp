#include "compiler/Codegen/ScalarOps.h"

#include "compiler/Analysis/ValueRanges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace llmc {
namespace {

Value constant(ImplicitLocOpBuilder &builder, const APInt &value) {
  return arith::ConstantOp::create(
      builder, builder.getIntegerAttr(builder.getIntegerType(value.getBitWidth()), value));
}

Value equals(ImplicitLocOpBuilder &builder, Value value, const APInt &number) {
  return arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, value, constant(builder, number));
}

Value cloneWith(ImplicitLocOpBuilder &builder, Operation *op, ValueRange operands) {
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(getElementTypeOrSelf(op->getResult(0)));
  return copy->getResult(0);
}

/// Divides by 1 where the processor would trap. For the least integer over -1, that gives the
/// wrapped result. A quotient by zero is poisoned, or is in a row whose result is thrown away.
Value divide(ImplicitLocOpBuilder &builder, Operation *op, Value dividend, Value divisor) {
  const unsigned bits = divisor.getType().getIntOrFloatBitWidth();
  Value traps = equals(builder, divisor, APInt::getZero(bits));
  if (dividesSigned(op)) {
    const Value isLeast = equals(builder, dividend, APInt::getSignedMinValue(bits));
    const Value overflows =
        arith::AndIOp::create(builder, isLeast, equals(builder, divisor, APInt::getAllOnes(bits)));
    traps = arith::OrIOp::create(builder, traps, overflows);
  }
  const Value safe =
      arith::SelectOp::create(builder, traps, constant(builder, APInt(bits, 1)), divisor);
  return cloneWith(builder, op, {dividend, safe});
}

/// A count of the width or more shifts every bit out.
Value shift(ImplicitLocOpBuilder &builder, Operation *op, Value value, Value count) {
  const unsigned bits = count.getType().getIntOrFloatBitWidth();
  const Value most = constant(builder, APInt(bits, bits - 1));
  const Value tooFar = arith::CmpIOp::create(builder, arith::CmpIPredicate::ugt, count, most);
  const Value bounded = arith::SelectOp::create(builder, tooFar, most, count);
  const Value shifted = cloneWith(builder, op, {value, bounded});
  if (isa<arith::ShRSIOp>(op))
    return shifted;
  return arith::SelectOp::create(builder, tooFar, constant(builder, APInt::getZero(bits)), shifted);
}

Value saturate(ImplicitLocOpBuilder &builder, Operation *op, Value number) {
  const Type integer = getElementTypeOrSelf(op->getResult(0));
  const StringRef name = isa<arith::FPToSIOp>(op) ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
  return LLVM::CallIntrinsicOp::create(builder, TypeRange(integer), builder.getStringAttr(name),
                                       ValueRange{number},
                                       LLVM::FastmathFlagsAttr::get(builder.getContext(), {}))
      ->getResult(0);
}

} // namespace

Value emitScalarOp(ImplicitLocOpBuilder &builder, Operation *op, ValueRange operands) {
  if (dividesIntegers(op))
    return divide(builder, op, operands[0], operands[1]);
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op))
    return shift(builder, op, operands[0], operands[1]);
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return saturate(builder, op, operands[0]);
  return cloneWith(builder, op, operands);
}

} // namespace llmc
