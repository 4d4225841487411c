#include "compiler/Transforms/Sharding/StepGraph.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

WeightOp weightBehind(Value state) {
  return state.getDefiningOp<WeightStateOp>().getWeight().getDefiningOp<WeightOp>();
}

StepGraph::StepGraph(ModuleOp module) : functions_(module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic())
      add(function);
  for (Operation *op : ops_)
    if (isa<func::ReturnOp>(op) && applications_.contains(op->getParentOp()))
      for (OpOperand &returned : op->getOpOperands())
        if (auto takers = takersOf(returned))
          takers_[&returned] = *std::move(takers);
}

func::FuncOp StepGraph::calleeOf(LayerOp layer) const {
  return functions_.lookup<func::FuncOp>(layer.getCallee());
}

OpResult StepGraph::definitionOf(Value value) const {
  while (const Value source = sourceOf(value))
    value = source;
  return cast<OpResult>(value);
}

void StepGraph::add(func::FuncOp function) {
  for (Operation &op : function.getOps()) {
    ops_.push_back(&op);
    auto layer = dyn_cast<LayerOp>(op);
    if (!layer)
      continue;
    func::FuncOp callee = calleeOf(layer);
    applications_[callee].push_back(layer);
    if (applications_[callee].size() == 1) {
      for (const auto [argument, input] : llvm::zip(callee.getArguments(), layer.getInputs()))
        sources_[argument] = input;
      add(callee);
    }
    for (const auto [result, returned] :
         llvm::zip(layer.getResults(), callee.front().getTerminator()->getOperands()))
      sources_[result] = returned;
  }
}

std::optional<SetVector<Value>> StepGraph::takersOf(OpOperand &returned) const {
  Operation *function = returned.getOwner()->getParentOp();
  const auto comesFromHere = [&](Value input) {
    auto layer = input.getDefiningOp<LayerOp>();
    return layer && calleeOf(layer) == function &&
           cast<OpResult>(input).getResultNumber() == returned.getOperandNumber();
  };
  SetVector<Value> takers;
  for (LayerOp application : applications_.at(function))
    for (OpOperand &use : application->getResult(returned.getOperandNumber()).getUses()) {
      auto layer = dyn_cast<LayerOp>(use.getOwner());
      if (!layer)
        return std::nullopt;
      const unsigned number = use.getOperandNumber();
      if (takers.insert(calleeOf(layer).getArgument(number)) &&
          !llvm::all_of(applications_.at(calleeOf(layer)),
                        [&](LayerOp each) { return comesFromHere(each.getOperand(number)); }))
        return std::nullopt;
    }
  return takers;
}

SmallVector<OpOperand *> StepGraph::readersOf(Value value) const {
  SmallVector<OpOperand *> readers;
  for (OpOperand &use : value.getUses()) {
    if (isa<CacheWriteOp>(use.getOwner()) && use.getOperandNumber() == 0) {
      llvm::append_range(readers, readersOf(use.getOwner()->getResult(0)));
    } else if (const auto takers = takers_.find(&use); takers != takers_.end()) {
      for (const Value argument : takers->second)
        llvm::append_range(readers, readersOf(argument));
    } else {
      readers.push_back(&use);
    }
  }
  return readers;
}

} // namespace llmc
