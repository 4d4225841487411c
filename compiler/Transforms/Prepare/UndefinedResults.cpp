#include "compiler/Transforms/Prepare/UndefinedResults.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/ValueRanges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

void dropAssumptions(Operation *op) {
  MLIRContext *context = op->getContext();
  if (op->hasAttr("overflowFlags"))
    op->setAttr("overflowFlags",
                arith::IntegerOverflowFlagsAttr::get(context, arith::IntegerOverflowFlags::none));
  if (const auto fast = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath")) {
    const auto finite = arith::FastMathFlags::nnan | arith::FastMathFlags::ninf;
    op->setAttr("fastmath", arith::FastMathFlagsAttr::get(
                                context, arith::bitEnumClear(fast.getValue(), finite)));
  }
  op->removeAttr("isExact");
  op->removeAttr("nonNeg");
}

bool shifts(Operation *op) { return isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op); }

/// Only an integer with no static axes can be an id or a position. Other conversions saturate.
bool convertsToIds(Operation *op) {
  return isa<arith::FPToSIOp, arith::FPToUIOp>(op) &&
         tokenShape(op->getResult(0).getType()).empty();
}

bool mayBe(const ConstantIntRanges &range, const APInt &value) {
  return range.umin().ule(value) && value.ule(range.umax()) && range.smin().sle(value) &&
         value.sle(range.smax());
}

LogicalResult checkDefined(Operation *op, const ValueRanges &ranges) {
  if (convertsToIds(op) && !ranges.convertsInRange(op))
    return op->emitOpError() << "may get NaN or a number outside its integer type; bound its "
                                "operand with arith.maxnumf and arith.minnumf";
  if (!dividesIntegers(op) && !shifts(op))
    return success();
  const ConstantIntRanges right = ranges.ofInteger(op->getOperand(1));
  const unsigned bits = right.umax().getBitWidth();
  if (shifts(op) && right.umax().uge(bits))
    return op->emitOpError() << "may shift by " << bits
                             << " bits or more; bound the count with arith.minui";
  if (dividesIntegers(op) && mayBe(right, APInt::getZero(bits)))
    return op->emitOpError() << "may be an integer division by zero; bound the divisor, as "
                                "arith.maxsi with 1 does";
  if (dividesSigned(op) && mayBe(right, APInt::getAllOnes(bits)) &&
      mayBe(ranges.ofInteger(op->getOperand(0)), APInt::getSignedMinValue(bits)))
    return op->emitOpError() << "may divide the least integer by -1, which overflows; bound "
                                "either operand with arith.maxsi";
  return success();
}

/// Follows each layer apart, since one function may get other ranges each time.
LogicalResult checkFunction(func::FuncOp function, const SymbolTable &functions,
                            ValueRanges &ranges) {
  for (Operation &op : function.front().without_terminator()) {
    auto layer = dyn_cast<LayerOp>(op);
    if (!layer) {
      if (failed(checkDefined(&op, ranges)))
        return failure();
      ranges.infer(&op);
      continue;
    }
    auto callee = functions.lookup<func::FuncOp>(layer.getCallee());
    ranges.copy(layer.getInputs(), callee.getArguments());
    if (failed(checkFunction(callee, functions, ranges)))
      return failure();
    ranges.copy(callee.front().getTerminator()->getOperands(), layer.getResults());
  }
  return success();
}

} // namespace

LogicalResult ruleOutUndefinedResults(func::FuncOp forward) {
  auto module = forward->getParentOfType<ModuleOp>();
  bool needsProof = false;
  module.walk([&](Operation *op) {
    if (isElementwise(op))
      dropAssumptions(op);
    needsProof |= dividesIntegers(op) || shifts(op) || convertsToIds(op);
  });
  if (!needsProof)
    return success();
  ValueRanges ranges(forward.getArgument(0), tokenWidth(forward.getResultTypes()[0]),
                     std::min<int64_t>(findModel(module).getMaxPositions(), kMaxAxisSize));
  return checkFunction(forward, SymbolTable(module), ranges);
}

} // namespace llmc
