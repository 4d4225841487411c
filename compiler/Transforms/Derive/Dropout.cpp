#include "compiler/Transforms/Derive/Dropout.h"

#include "compiler/Analysis/Model.h"
#include "dialects/Transformer/Formula.h"
#include "dialects/Transformer/StepArrays.h"

#include <fmt/format.h>

#include <set>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

bool needsNoise(Operation &op) {
  auto attention = dyn_cast<PackedAttentionOp>(op);
  return isa<DropoutOp>(op) || (attention && attention.getDropout() && !attention.getSeeds());
}

/// 0, 1, 2 and so on through each token's elements. On a mesh, a rank keeps those of its share.
Value countersLike(ImplicitLocOpBuilder &builder, RankedTensorType type) {
  const int64_t width = tokenWidth(type);
  const Value ids =
      ColumnIdsOp::create(builder, RankedTensorType::get(width, builder.getF32Type()));
  const Value rows = BroadcastOp::create(builder, withTokenShape(type, width), ids);
  return rows.getType() == type ? rows : ReshapeOp::create(builder, type, rows);
}

void drawFrom(Value keys, func::FuncOp function) {
  uint64_t drawn = 0;
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (!needsNoise(op))
      continue;
    ImplicitLocOpBuilder builder(op.getLoc(), &op);
    const auto noise = [&](NoiseKind kind, RankedTensorType type, const APFloat &rate) -> Value {
      return NoiseOp::create(builder, kind, keys, countersLike(builder, type),
                             std::exchange(drawn, drawn + tokenWidth(type)), rate);
    };
    if (auto attention = dyn_cast<PackedAttentionOp>(op)) {
      attention.getPerHeadMutable().append(noise(NoiseKind::Seed,
                                                 attention.getLogSumExp().getType(),
                                                 attention.getDropoutAttr().getValue()));
      continue;
    }
    auto dropout = cast<DropoutOp>(op);
    const Value factors = noise(dropout.getJitter() ? NoiseKind::Jitter : NoiseKind::Dropout,
                                dropout.getType(), dropout.getRate());
    dropout.replaceAllUsesWith(Value(Term(builder, dropout.getInput()) * factors));
    dropout.erase();
  }
}

} // namespace

void addNoise(SymbolTable &symbols, func::FuncOp train) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(train.getLoc(), &train.front());
  Value keys = stepIntegers(builder, StepArray::NoiseKeys);
  drawFrom(keys, train);
  DenseSet<Operation *> drawing;
  for (LayerOp layer : train.getOps<LayerOp>()) {
    auto function = symbols.lookup<func::FuncOp>(layer.getCallee());
    if (llvm::any_of(function.getOps(), needsNoise)) {
      drawFrom(function.front().addArgument(keys.getType(), function.getLoc()), function);
      updateSignature(function);
      drawing.insert(function);
    }
    if (!drawing.contains(function))
      continue;
    builder.setInsertionPoint(layer);
    keys = NextKeysOp::create(builder, layer.getLoc(), keys);
    layer.getInputsMutable().append(keys);
  }
}

std::string describeNoise(ModuleOp module) {
  std::set<std::string> kinds;
  module.walk([&](NoiseOp noise) {
    constexpr const char *kByKind[] = {"activations", "jitter", "attention"};
    kinds.insert(fmt::format("{} {}", kByKind[static_cast<int>(noise.getKind())],
                             noise.getRate().convertToFloat()));
  });
  return llvm::join(kinds, ", ");
}

} // namespace llmc
