#include "compiler/Codegen/Decompose.h"

#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_DECOMPOSE
#include "compiler/Passes.h.inc"

void decomposeAll(Block &block, function_ref<bool(Operation *)> keep) {
  // New ops go after the one that they replace, so the same walk reaches them.
  for (Operation *op = &block.front(); op;) {
    auto decomposable = dyn_cast<DecomposableOpInterface>(op);
    if (!decomposable || (keep && keep(op))) {
      op = op->getNextNode();
      continue;
    }
    ImplicitLocOpBuilder builder(op->getLoc(), op->getNextNode());
    op->replaceAllUsesWith(decomposable.decompose(builder));
    std::exchange(op, op->getNextNode())->erase();
  }
}

namespace {

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      decomposeAll(function.front());
  }
};

} // namespace
} // namespace llmc
