#include "compiler/Analysis/Uses.h"

#include "compiler/Analysis/Projection.h"

using namespace mlir;

namespace llmc {

SmallVector<OpOperand *> usesThrough(Value value, function_ref<bool(Operation *)> passes) {
  SmallVector<OpOperand *> uses;
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next)
    for (OpOperand &use : reached[next].getUses()) {
      uses.push_back(&use);
      if (passes(use.getOwner()))
        reached.insert_range(use.getOwner()->getResults());
    }
  return uses;
}

SmallVector<OpOperand *> usesUpToMatmuls(Value value) {
  return usesThrough(
      value, [](Operation *user) { return !isMatmul(user) && !isa<transformer::LayerOp>(user); });
}

} // namespace llmc
