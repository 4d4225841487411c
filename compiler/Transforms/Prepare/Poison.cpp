#include "compiler/Transforms/Prepare/Poison.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/ValueRanges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

bool holdsIntegers(Value value) { return getElementTypeOrSelf(value).isInteger(); }

Type factorTypeOf(Value value) {
  return cast<ShapedType>(value.getType()).clone(Float32Type::get(value.getContext()));
}

/// An integer cannot hold NaN, and a comparison or `maxnumf` would lose it. So a value that may be
/// poisoned has a factor of the same shape beside it, which is NaN where it is and 1 elsewhere. The
/// two are multiplied only before an op that mixes elements. A layer takes and gives a factor for
/// each of its integers.
class Propagation {
public:
  Propagation(func::FuncOp function, const DenseSet<Operation *> &unproved)
      : function_(function), unproved_(unproved),
        builder_(function.getLoc(), function.getContext()) {}

  void run() {
    Block &body = function_.front();
    if (isLayer())
      for (const Value argument : llvm::filter_to_vector(body.getArguments(), holdsIntegers))
        factors_[argument] = body.addArgument(factorTypeOf(argument), argument.getLoc());
    for (Operation &op : llvm::make_early_inc_range(body)) {
      builder_.setLoc(op.getLoc());
      builder_.setInsertionPoint(&op);
      visit(&op);
    }
    function_.setType(
        builder_.getFunctionType(body.getArgumentTypes(), body.getTerminator()->getOperandTypes()));
    // They are listed by place, and no pass reads them.
    function_.removeArgAttrsAttr();
    function_.removeResAttrsAttr();
  }

private:
  bool isLayer() { return function_.getName() != kForward; }

  void visit(Operation *op) {
    if (isElementwise(op) || isa<ReshapeOp, SliceOp, ConcatOp, BroadcastOp>(op)) {
      if (const Value factor = isElementwise(op) ? ofElementwise(op) : ofView(op))
        factors_[op->getResult(0)] = factor;
      return;
    }
    for (OpOperand &operand : op->getOpOperands())
      if (!holdsIntegers(operand.get()))
        operand.set(multiplied(operand.get()));
    if (isa<LayerOp, func::ReturnOp>(op))
      passFactors(op);
    if (auto layer = dyn_cast<LayerOp>(op))
      return receiveFactors(layer);
    if (isa<EmbeddingOp, RotaryAnglesOp>(op))
      if (const Value ofIds = factors_.lookup(op->getOperand(0)))
        for (const Value result : op->getResults())
          factors_[result] = BroadcastOp::create(builder_, result.getType(), ofIds);
  }

  Value ofElementwise(Operation *op) {
    if (auto select = dyn_cast<arith::SelectOp>(op);
        select && anyPoisoned(op->getOperands().drop_front())) {
      const Value ifTrue = factorOf(select.getTrueValue());
      const Value ifFalse = factorOf(select.getFalseValue());
      return product(factors_.lookup(select.getCondition()),
                     arith::SelectOp::create(builder_, select.getCondition(), ifTrue, ifFalse));
    }
    Value factor;
    if (unproved_.contains(op)) {
      const Value defined = toFloats(isDefined(op));
      factor = arith::DivFOp::create(builder_, defined, defined);
    }
    for (const Value operand : op->getOperands())
      factor = product(factor, factors_.lookup(operand));
    return factor;
  }

  Value ofView(Operation *op) {
    if (!anyPoisoned(op->getOperands()))
      return {};
    const auto factors =
        llvm::map_to_vector(op->getOperands(), [&](Value each) { return factorOf(each); });
    Operation *copy = builder_.clone(*op);
    copy->setOperands(factors);
    return copy->getResult(0);
  }

  /// No constant has the type of ids, so zero is made of the divisor.
  Value isDefined(Operation *op) {
    const Value last = op->getOperands().back();
    if (!dividesIntegers(op))
      return arith::CmpFOp::create(builder_, arith::CmpFPredicate::ORD, last, last);
    return arith::CmpIOp::create(builder_, arith::CmpIPredicate::ne, last,
                                 arith::SubIOp::create(builder_, last, last));
  }

  void passFactors(Operation *op) {
    for (const Value operand : llvm::filter_to_vector(op->getOperands(), holdsIntegers))
      op->insertOperands(op->getNumOperands(), factorOf(operand));
  }

  void receiveFactors(LayerOp layer) {
    auto types = llvm::to_vector(layer.getResultTypes());
    for (const Value result : llvm::make_filter_range(layer.getResults(), holdsIntegers))
      types.push_back(factorTypeOf(result));
    Operation *wider = builder_.create(layer.getLoc(), layer->getName().getIdentifier(),
                                       layer.getInputs(), types, layer->getAttrs());
    const ResultRange values = wider->getResults().take_front(layer.getNumResults());
    unsigned next = layer.getNumResults();
    for (const Value value : llvm::make_filter_range(values, holdsIntegers))
      factors_[value] = wider->getResult(next++);
    layer->replaceAllUsesWith(values);
    layer.erase();
  }

  bool anyPoisoned(ValueRange values) const {
    return llvm::any_of(values, [&](Value each) { return factors_.contains(each); });
  }

  /// All ones if the value is never poisoned.
  Value factorOf(Value value) {
    if (const Value factor = factors_.lookup(value))
      return factor;
    if (holdsIntegers(value))
      return toFloats(arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, value, value));
    return toFloats(
        arith::CmpFOp::create(builder_, arith::CmpFPredicate::AlwaysTrue, value, value));
  }

  /// The same for each use, so that products of one input still merge.
  Value multiplied(Value value) {
    Value &result = multiplied_[value];
    if (!result)
      result = product(value, factors_.lookup(value));
    return result;
  }

  /// Either may be null, for 1.
  Value product(Value one, Value other) {
    if (!one || !other)
      return one ? one : other;
    return arith::MulFOp::create(builder_, one, other);
  }

  Value toFloats(Value truths) {
    return arith::UIToFPOp::create(builder_, factorTypeOf(truths), truths);
  }

  func::FuncOp function_;
  const DenseSet<Operation *> &unproved_;
  ImplicitLocOpBuilder builder_;
  DenseMap<Value, Value> factors_, multiplied_;
};

} // namespace

void propagatePoison(ModuleOp module, const DenseSet<Operation *> &unproved) {
  for (const func::FuncOp function : module.getOps<func::FuncOp>())
    Propagation(function, unproved).run();
}

} // namespace llmc
