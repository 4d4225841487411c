#include "compiler/Transforms/Derive/UpdateStep.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "dialects/Transformer/StepArrays.h"

#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

using Weights = std::vector<Operation *>;
using Action = void (*)(ImplicitLocOpBuilder &, WeightOp);

Value arrayOf(ImplicitLocOpBuilder &builder, WeightOp weight, WeightArray array) {
  return WeightStateOp::create(builder, array, weight);
}

void sumSquares(ImplicitLocOpBuilder &builder, WeightOp weight) {
  const Value gradient = arrayOf(builder, weight, WeightArray::Gradient);
  SquareSumOp::create(builder, gradient, stepState(builder, StepArray::Optimizer),
                      weight.getType().getNumElements());
}

void applyAdamW(ImplicitLocOpBuilder &builder, WeightOp weight) {
  SmallVector<Value> operands = {weight};
  for (const WeightArray array : {WeightArray::Master, WeightArray::Gradient,
                                  WeightArray::FirstMoment, WeightArray::SecondMoment})
    operands.push_back(arrayOf(builder, weight, array));
  operands.push_back(stepState(builder, StepArray::Optimizer));
  AdamWOp::create(builder, TypeRange(), operands);
}

class UpdateBuilder {
public:
  UpdateBuilder(SymbolTable &symbols, func::FuncOp forward)
      : symbols_(symbols), forward_(forward),
        location_(withScope(forward.getLoc(), StringAttr::get(forward.getContext(), "optimizer"))) {
  }

  /// Returns a builder before the new function's terminator.
  ImplicitLocOpBuilder startFunction(StringRef name, bool isLayer) {
    auto function =
        func::FuncOp::create(location_, name, FunctionType::get(location_.getContext(), {}, {}));
    function->setAttr(kTraining, UnitAttr::get(location_.getContext()));
    if (isLayer)
      function.setPrivate();
    symbols_.insert(function);
    auto builder = ImplicitLocOpBuilder::atBlockEnd(location_, function.addEntryBlock());
    builder.setInsertionPoint(func::ReturnOp::create(builder));
    return builder;
  }

  /// Layers with the same weights share a function, as they do in the model.
  void forEachWeight(ImplicitLocOpBuilder &step, StringRef name, Action action) {
    const auto apply = [&](ImplicitLocOpBuilder &builder, const Weights &weights) {
      for (Operation *weight : weights)
        action(builder, cast<WeightOp>(builder.clone(*weight)));
    };
    seen_.clear();
    apply(step, newWeights(forward_, 0));
    std::map<Weights, StringRef> functions;
    for (LayerOp layer : forward_.getOps<LayerOp>()) {
      const Weights weights =
          newWeights(symbols_.lookup<func::FuncOp>(layer.getCallee()), layer.getNumber());
      if (weights.empty())
        continue;
      StringRef &function = functions[weights];
      if (function.empty()) {
        ImplicitLocOpBuilder inner = startFunction(name, /*isLayer=*/true);
        apply(inner, weights);
        function = cast<func::FuncOp>(inner.getBlock()->getParentOp()).getName();
      }
      LayerOp::create(step, TypeRange(), layer.getNumber(), function, ValueRange());
    }
  }

private:
  Weights newWeights(func::FuncOp function, int64_t layer) {
    Weights weights;
    for (WeightOp weight : function.getOps<WeightOp>())
      if (weight.getRole() != Role::Frozen &&
          seen_.insert(substitute(weight.getName().str(), kLayerPlaceholder, layer)).second)
        weights.push_back(weight);
    return weights;
  }

  SymbolTable &symbols_;
  func::FuncOp forward_;
  Location location_;
  llvm::StringSet<> seen_;
};

} // namespace

void addUpdateStep(SymbolTable &symbols, func::FuncOp forward) {
  UpdateBuilder builder(symbols, forward);
  ImplicitLocOpBuilder step = builder.startFunction(kUpdate, /*isLayer=*/false);
  // Clipping needs the norm of all gradients before the first update.
  builder.forEachWeight(step, "square_sums", sumSquares);
  if (const AxisSet axes = meshOf(forward).allAxes(); axes != 0)
    TotalSquaresOp::create(step, stepState(step, StepArray::Optimizer), axes);
  builder.forEachWeight(step, "updates", applyAdamW);
}

} // namespace llmc
