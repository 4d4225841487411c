#include "compiler/Cost/Counts/ModelSize.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"

#include "llvm/ADT/StringSet.h"

#include <fmt/core.h>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Each multiply-add of a matmul uses one weight.
int64_t streamedBytes(Operation &op, DataType modelType) {
  const int64_t weights =
      isMatmul(&op) ? cast<CostOpInterface>(op).getTokenCost().matrixFlops / 2 : 0;
  WeightOp matrix = storedMatrixOf(&op);
  if (const std::optional<Encoding> encoding = matrix ? encodingOf(matrix) : std::nullopt)
    return weights / lastSize(matrix) * rowBytes(*encoding, lastSize(matrix));
  return weights * byteSize(modelType);
}

} // namespace

ModelSize measureModel(ModuleOp module) {
  auto forward = module.lookupSymbol<func::FuncOp>(kForward);
  ModelSize size{.vocabulary = tokenWidth(forward.getResultTypes()[0])};
  const DataType modelType = dataTypeOf(findModel(module).getDtype());
  llvm::StringSet<> counted;
  const auto measure = [&](Operation &op, int64_t layer) {
    if (auto weight = dyn_cast<WeightOp>(op); weight && !weight.describesColumns()) {
      const StringRef name = weight.getName();
      const std::string key = fmt::format("{} {} {}", name.contains(kLayerPlaceholder) ? layer : -1,
                                          weight.getFirstRow().value_or(0), name.str());
      if (counted.insert(key).second)
        size.parameters += weight.getBuffer() ? 0 : weight.getType().getNumElements();
    }
    size.streamedWeightBytes += streamedBytes(op, modelType);
  };

  const SymbolTable functions(module);
  for (Operation &op : forward.getOps()) {
    measure(op, -1);
    if (auto layer = dyn_cast<LayerOp>(op))
      for (Operation &inner : functions.lookup<func::FuncOp>(layer.getCallee()).getOps())
        measure(inner, layer.getNumber());
  }
  return size;
}

TokenCost stepCost(func::FuncOp step) {
  SymbolTableCollection symbols;
  TokenCost total;
  for (Operation &op : step.getOps()) {
    TokenCost cost;
    if (auto layer = dyn_cast<LayerOp>(op))
      cost = stepCost(symbols.lookupNearestSymbolFrom<func::FuncOp>(layer, layer.getCalleeAttr()));
    else if (auto costed = dyn_cast<CostOpInterface>(op); costed && !op.hasAttr(kRecomputed))
      cost = costed.getTokenCost();
    total.matrixFlops += cost.matrixFlops;
    total.flopsPerVisibleToken += cost.flopsPerVisibleToken;
  }
  return total;
}

} // namespace llmc
