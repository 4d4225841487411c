#include "compiler/Transforms/Prepare/UndefinedResults.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/ValueRanges.h"
#include "compiler/Transforms/Prepare/Poison.h"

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

/// Only an integer with no static axes can be an id or a position.
bool convertsToIds(Operation *op) {
  return isa<arith::FPToSIOp, arith::FPToUIOp>(op) &&
         tokenShape(op->getResult(0).getType()).empty();
}

bool mayBeZero(const ConstantIntRanges &range) {
  return range.umin().isZero() && range.smin().isNonPositive() && range.smax().isNonNegative();
}

bool mayBeUndefined(Operation *op, const ValueRanges &ranges) {
  return dividesIntegers(op) ? mayBeZero(ranges.ofInteger(op->getOperand(1)))
                             : convertsToIds(op) && ranges.mayBeNan(op->getOperand(0));
}

/// Follows each layer apart, since one function may get other ranges each time.
LogicalResult findUnproved(func::FuncOp function, const SymbolTable &functions, ValueRanges &ranges,
                           DenseSet<Operation *> &unproved) {
  for (Operation &op : function.front().without_terminator()) {
    if (auto layer = dyn_cast<LayerOp>(op)) {
      auto callee = functions.lookup<func::FuncOp>(layer.getCallee());
      ranges.copy(layer.getInputs(), callee.getArguments());
      if (failed(findUnproved(callee, functions, ranges, unproved)))
        return failure();
      ranges.copy(callee.front().getTerminator()->getOperands(), layer.getResults());
      continue;
    }
    if (dividesIntegers(&op) && ranges.ofInteger(op.getOperand(1)).umax().isZero())
      return op.emitOpError() << "is an integer division by zero, whatever the tokens";
    if (mayBeUndefined(&op, ranges))
      unproved.insert(&op);
    ranges.infer(&op);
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
    needsProof |= dividesIntegers(op) || convertsToIds(op);
  });
  if (!needsProof)
    return success();
  ValueRanges ranges(forward.getArgument(0), tokenWidth(forward.getResultTypes()[0]),
                     std::min<int64_t>(findModel(module).getMaxPositions(), kMaxAxisSize));
  DenseSet<Operation *> unproved;
  if (failed(findUnproved(forward, SymbolTable(module), ranges, unproved)))
    return failure();
  if (!unproved.empty())
    propagatePoison(module, unproved);
  return success();
}

} // namespace llmc
