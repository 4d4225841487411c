#include "compiler/Transforms/Autodiff/Autodiff.h"

#include "compiler/Analysis/Model.h"
#include "dialects/Transformer/Gradients.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

std::string maskOf(ValueRange values, const DenseSet<Value> &active) {
  std::string mask;
  for (const Value value : values)
    mask += active.contains(value) ? '1' : '0';
  return mask;
}

SmallVector<Value> select(ValueRange values, StringRef mask) {
  SmallVector<Value> chosen;
  for (const auto [value, flag] : llvm::zip(values, mask))
    if (flag == '1')
      chosen.push_back(value);
  return chosen;
}

/// Moves the ops from `first` on, but for the terminator, out of `forward` into the empty
/// `backward`. Returns the values that cross, which become its first arguments.
SmallVector<Value> splitAt(Operation *first, Block &forward, Block &backward) {
  backward.getOperations().splice(backward.end(), forward.getOperations(), first->getIterator(),
                                  forward.end());
  SmallVector<Value> saved;
  IRMapping copies;
  auto atStart = OpBuilder::atBlockBegin(&backward);
  const std::function<Value(Value)> carry = [&](Value value) -> Value {
    if (value.getParentBlock() == &backward || copies.contains(value))
      return copies.lookupOrDefault(value);
    // What costs nothing is stated again rather than saved.
    Operation *op = value.getDefiningOp();
    if (op &&
        (op->hasTrait<View>() || op->hasTrait<BufferSource>() || isa<arith::ConstantOp>(op))) {
      llvm::for_each(op->getOperands(), carry);
      atStart.clone(*op, copies);
    } else {
      copies.map(value, backward.insertArgument(saved.size(), value.getType(), value.getLoc()));
      saved.push_back(value);
    }
    return copies.lookup(value);
  };
  for (Operation &op : llvm::make_range(first->getIterator(), backward.end()))
    for (OpOperand &operand : op.getOpOperands())
      operand.set(carry(operand.get()));
  return saved;
}

} // namespace

/// One walk back over a block.
class Autodiff::Sweep {
public:
  Sweep(Autodiff &owner, ImplicitLocOpBuilder &builder, DenseSet<Value> active)
      : owner_(owner), builder_(builder), active_(std::move(active)) {}

  void add(Value value, Value gradient) {
    if (!gradient || !active_.contains(value))
      return;
    // Each use of a weight adds to it at once, so a tied one needs no sum of its own.
    if (value.getDefiningOp<WeightOp>()) {
      AccumulateOp::create(builder_, gradient,
                           WeightStateOp::create(builder_, WeightArray::Gradient, value));
      return;
    }
    Value &sum = gradients_[value];
    sum = sum ? arith::AddFOp::create(builder_, sum, gradient) : gradient;
  }

  Value gradientOf(Value value) {
    const Value gradient = gradients_.lookup(value);
    return gradient ? gradient : zerosOf(builder_, value.getType());
  }

  LogicalResult run(ArrayRef<Operation *> ops) {
    for (Operation *op : llvm::reverse(ops)) {
      if (llvm::none_of(op->getResults(),
                        [&](Value result) { return gradients_.contains(result); }))
        continue;
      builder_.setLoc(op->getLoc());
      if (auto layer = dyn_cast<LayerOp>(op)) {
        if (failed(throughLayer(layer)))
          return failure();
        continue;
      }
      auto rule = dyn_cast<DifferentiableOpInterface>(op);
      if (!rule)
        return op->emitOpError() << "has no derivative, so what it reads cannot be trained";
      const SmallVector<Value> gradients =
          rule.buildGradients(builder_, gradientOf(op->getResult(0)));
      for (const auto [operand, gradient] : llvm::zip_equal(op->getOperands(), gradients))
        add(operand, gradient);
    }
    return success();
  }

private:
  LogicalResult throughLayer(LayerOp layer) {
    const Mask inputs = maskOf(layer.getInputs(), active_);
    FailureOr<LayerDerivative> derivative =
        owner_.derive(owner_.symbols_.lookup<func::FuncOp>(layer.getCallee()), inputs);
    if (failed(derivative))
      return failure();
    const auto apply = [&](OpBuilder &at, func::FuncOp function, ValueRange operands) {
      return LayerOp::create(at, layer.getLoc(), function.getResultTypes(), layer.getNumber(),
                             function.getName(), operands);
    };
    OpBuilder atLayer(layer);
    const LayerOp saving = apply(atLayer, derivative->forward, layer.getInputs());
    SmallVector<Value> operands = saving->getResults().drop_front(layer.getNumResults());
    for (const Value result : select(layer.getResults(), maskOf(layer.getResults(), active_)))
      operands.push_back(gradientOf(result));
    const LayerOp backward = apply(builder_, derivative->backward, operands);
    for (const auto [input, gradient] :
         llvm::zip_equal(select(layer.getInputs(), inputs), backward->getResults()))
      add(input, gradient);

    for (const Value result : layer.getResults()) {
      gradients_.erase(result);
      active_.erase(result);
    }
    layer.replaceAllUsesWith(saving->getResults().take_front(layer.getNumResults()));
    layer.erase();
    return success();
  }

  Autodiff &owner_;
  ImplicitLocOpBuilder &builder_;
  DenseSet<Value> active_;
  DenseMap<Value, Value> gradients_;
};

DenseSet<Value> Autodiff::findActive(Block &body, ValueRange arguments) {
  DenseSet<Value> active(arguments.begin(), arguments.end());
  for (Operation &op : body) {
    Mask results(op.getNumResults(),
                 maskOf(op.getOperands(), active).find('1') != Mask::npos ? '1' : '0');
    if (auto weight = dyn_cast<WeightOp>(op))
      results = weight.getRole() == Role::Frozen ? "0" : "1";
    else if (auto layer = dyn_cast<LayerOp>(op))
      results = activeResults(symbols_.lookup<func::FuncOp>(layer.getCallee()),
                              maskOf(layer.getInputs(), active));
    for (const Value result : select(op.getResults(), results))
      if (getElementTypeOrSelf(result).isF32())
        active.insert(result);
  }
  return active;
}

Autodiff::Mask Autodiff::activeResults(func::FuncOp function, const Mask &arguments) {
  const std::string key = function.getName().str() + "." + arguments;
  if (!activeResults_.contains(key))
    activeResults_[key] =
        maskOf(function.front().getTerminator()->getOperands(),
               findActive(function.front(), select(function.getArguments(), arguments)));
  return activeResults_[key];
}

FailureOr<Autodiff::LayerDerivative> Autodiff::derive(func::FuncOp function,
                                                      const Mask &arguments) {
  const std::string key = function.getName().str() + "." + arguments;
  if (const auto known = derivatives_.find(key); known != derivatives_.end())
    return known->second;
  func::FuncOp forward = function.clone(), backward = function.cloneWithoutRegions();
  forward.setName(function.getName().str() + ".forward");
  backward.setName(function.getName().str() + ".backward");
  symbols_.insert(forward, function->getIterator());
  symbols_.insert(backward, function->getIterator());

  // The backward ops are built behind the forward ones, and moved out once the unused are gone.
  Block &body = forward.front(), &backwardBody = backward.getBody().emplaceBlock();
  Operation *results = body.getTerminator();
  const auto ops = llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  const SmallVector<Value> inputs = select(forward.getArguments(), arguments);
  auto builder = ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), &body);
  Sweep sweep(*this, builder, findActive(body, inputs));
  for (const Value result : select(results->getOperands(), activeResults(function, arguments)))
    sweep.add(result, backwardBody.addArgument(result.getType(), result.getLoc()));
  if (failed(sweep.run(ops)))
    return failure();
  const auto gradients =
      llvm::map_to_vector(inputs, [&](Value input) { return sweep.gradientOf(input); });
  func::ReturnOp::create(builder, gradients);
  eraseDeadOps(body);

  const SmallVector<Value> saved = splitAt(results->getNextNode(), body, backwardBody);
  results->insertOperands(results->getNumOperands(), saved);
  backward->setAttr(kSavedCount, builder.getI64IntegerAttr(std::ssize(saved)));
  llvm::for_each(ArrayRef{forward, backward}, updateSignature);
  return derivatives_[key] = {forward, backward};
}

LogicalResult Autodiff::addBackwardPass(ImplicitLocOpBuilder &builder, ArrayRef<Seed> seeds) {
  Block &body = *builder.getBlock();
  const auto ops = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_range(body.begin(), builder.getInsertionPoint())));
  Sweep sweep(*this, builder, findActive(body));
  for (const auto &[value, gradient] : seeds)
    sweep.add(value, gradient);
  return sweep.run(ops);
}

} // namespace llmc
