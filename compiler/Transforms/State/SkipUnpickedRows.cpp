#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SKIPUNPICKEDROWS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Then no other token needs what it computes for one.
bool writesNothing(func::FuncOp function) {
  return llvm::all_of(function.getOps(), [](Operation &op) {
    return isMemoryEffectFree(&op) || isa<PagedAttentionOp>(op);
  });
}

bool isWantedOnlyWherePicked(LayerOp layer) {
  return llvm::all_of(layer->getUsers(), [](Operation *user) {
    return isa<GatherRowsOp>(user) && rowsOf(user->getResult(0).getType()) == Rows::Picks;
  });
}

void narrowToPicks(ValueRange values) {
  for (Value value : values)
    if (hasTokenAxes(value.getType()))
      value.setType(withRows(value.getType(), Rows::Picks));
}

class RowSkipper {
public:
  explicit RowSkipper(ModuleOp module) : symbols_(module) {}

  void run(func::FuncOp prefill) {
    const auto layers = llvm::to_vector(prefill.getOps<LayerOp>());
    for (LayerOp layer : llvm::reverse(layers)) {
      auto function = symbols_.lookup<func::FuncOp>(layer.getCallee());
      if (!isWantedOnlyWherePicked(layer) || !writesNothing(function))
        continue;
      func::FuncOp &copy = copies_[function];
      copy = copy ? copy : copyForPicks(function);
      layer.setCallee(copy.getName());
      llvm::for_each(layer->getOpOperands(), [&](OpOperand &use) { pickFrom(use); });
      narrowToPicks(layer.getResults());
      for (Operation *gather : llvm::to_vector(layer->getUsers())) {
        gather->replaceAllUsesWith(gather->getOperands().take_front());
        gather->erase();
      }
      noteFused(layer, "picked rows", "prefill runs a layer that writes no state only for picks");
    }
    eraseDeadOps(prefill.front());
  }

private:
  void pickFrom(OpOperand &use) {
    const Value value = use.get();
    if (!hasTokenAxes(value.getType()))
      return;
    Value &picked = picked_[value];
    if (!picked) {
      ImplicitLocOpBuilder builder(value.getLoc(), value.getDefiningOp()->getNextNode());
      const Value rows = stepIntegers(builder, StepArray::PickRows, Rows::Picks);
      picked = GatherRowsOp::create(builder, withRows(value.getType(), Rows::Picks), value, rows);
    }
    use.set(picked);
  }

  func::FuncOp copyForPicks(func::FuncOp function) {
    func::FuncOp copy = function.clone();
    copy.setName(function.getName().str() + ".picked");
    symbols_.insert(copy, function->getIterator());
    narrowToPicks(copy.getArguments());
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(copy.getOps()))) {
      if (isa<StepArrayOp>(op))
        continue;
      narrowToPicks(op->getResults());
      // Its kernel reads step arrays early, so it looks the picked rows up in them itself.
      if (auto attention = dyn_cast<PagedAttentionOp>(op)) {
        ImplicitLocOpBuilder builder(op->getLoc(), op);
        attention.getStartsMutable().set(stepState(builder, StepArray::PickRows));
        continue;
      }
      for (OpOperand &use : op->getOpOperands())
        if (use.get().getDefiningOp<StepArrayOp>())
          pickFrom(use);
    }
    eraseDeadOps(copy.front());
    updateSignature(copy);
    return copy;
  }

  SymbolTable symbols_;
  DenseMap<Operation *, func::FuncOp> copies_;
  DenseMap<Value, Value> picked_;
};

struct SkipUnpickedRows : impl::SkipUnpickedRowsBase<SkipUnpickedRows> {
  void runOnOperation() override {
    if (auto prefill = getOperation().lookupSymbol<func::FuncOp>(kPrefill))
      RowSkipper(getOperation()).run(prefill);
  }
};

} // namespace
} // namespace llmc
