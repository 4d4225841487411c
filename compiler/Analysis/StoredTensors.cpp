#include "compiler/Analysis/StoredTensors.h"

#include "compiler/Analysis/Model.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

std::vector<TensorRead> tensorsReadBy(func::FuncOp top) {
  std::vector<TensorRead> reads;
  const auto add = [&](func::FuncOp function, int64_t layer) {
    for (WeightOp weight : function.getOps<WeightOp>()) {
      const std::string name = substitute(weight.getName().str(), kLayerPlaceholder, layer);
      const bool stacks = weight.getName().contains(kExpertPlaceholder);
      for (int64_t expert = 0; expert < (stacks ? weight.getType().getDimSize(0) : 1); ++expert)
        reads.push_back({weight, name, substitute(name, kExpertPlaceholder, expert)});
    }
  };
  add(top, 0);
  const SymbolTable functions(top->getParentOp());
  for (LayerOp layer : top.getOps<LayerOp>())
    add(functions.lookup<func::FuncOp>(layer.getCallee()), layer.getNumber());
  return reads;
}

} // namespace llmc
