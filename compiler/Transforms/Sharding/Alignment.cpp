#include "compiler/Transforms/Sharding/Alignment.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

Alignment follow(Value start, int64_t outer, int64_t ranks, FactorTable &table) {
  Alignment alignment{outer};
  alignment.reached[start] = outer;
  const auto cross = [&](Operation *op, unsigned tensor, int64_t at) {
    const Factors &factors = table[op];
    if (factors.rule().einsum.empty())
      return;
    const std::optional<FactorCut> cut = factors.factorAt(tensor, at, ranks);
    if (!cut) {
      ++alignment.obstacles;
      return;
    }
    for (const auto [other, value] : llvm::enumerate(
             llvm::concat<Value>(ValueRange(op->getOperands()), ValueRange(op->getResults()))))
      if (const int64_t there = factors.outerIn(other, *cut); there != Sharding::kWhole)
        alignment.reached.try_emplace(value, there);
  };
  for (size_t next = 0; next < alignment.reached.size(); ++next) {
    const auto [value, at] = alignment.reached.begin()[next];
    if (const auto result = dyn_cast<OpResult>(value))
      cross(result.getOwner(), table[result.getOwner()].resultTensor(result.getResultNumber()), at);
    for (OpOperand &use : value.getUses())
      cross(use.getOwner(), use.getOperandNumber(), at);
  }
  return alignment;
}

} // namespace

std::optional<Alignment> alignCut(Value value, unsigned dimension, const Sharding &sharding,
                                  int axis, FactorTable &factors) {
  const ArrayRef<int64_t> shape = tokenShape(value.getType());
  const int64_t before = ShapedType::getNumElements(shape.take_front(dimension));
  const int64_t ranks = sharding.ranksOn(axis);
  std::optional<Alignment> best;
  for (int64_t parts = 1; parts * ranks <= shape[dimension]; ++parts) {
    if (shape[dimension] % (parts * ranks) != 0 || !sharding.admits(axis, before * parts))
      continue;
    Alignment next = follow(value, before * parts, ranks, factors);
    if (!best || next.obstacles < best->obstacles)
      best = std::move(next);
    if (best->obstacles == 0)
      break;
  }
  return best;
}

} // namespace llmc
