#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Sharding/StepGraph.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SHARECACHES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

constexpr StringLiteral kShared = "shared cache";

uint64_t windowOf(CacheWriteOp write) {
  return write.getCache().getDefiningOp<CacheOp>().getWindow();
}

void replace(Operation *write, Value cache) {
  write->replaceAllUsesWith(ValueRange(cache));
  write->erase();
}

void shareWithin(func::FuncOp function) {
  DenseMap<std::pair<Value, uint64_t>, Value> written;
  for (CacheWriteOp write : llvm::to_vector(function.getOps<CacheWriteOp>()))
    if (const auto [first, isNew] = written.try_emplace({write.getInput(), windowOf(write)}, write);
        !isNew)
      replace(write, first->second);
}

bool spansStages(const StepGraph &graph, Operation *write, SmallVector<Operation *> users) {
  users.push_back(write);
  SetVector<int64_t> stages;
  for (Operation *user : users)
    for (LayerOp layer : graph.applicationsOf(user->getParentOp()))
      stages.insert(stageOf(layer, layer.getNumber()));
  return stages.size() > 1;
}

/// If later layers do nothing with what `write` stores but store it again, returns its cache to
/// them in place of the value.
void handOn(const StepGraph &graph, OpOperand &returned, CacheWriteOp write) {
  const auto storesAgain = [&](Operation *user) {
    auto again = dyn_cast<CacheWriteOp>(user);
    return again && windowOf(again) == windowOf(write);
  };
  const std::optional<SetVector<Value>> takers = graph.takersOf(returned);
  if (!takers)
    return;
  SmallVector<Operation *> users;
  for (const Value taker : *takers)
    llvm::append_range(users, taker.getUsers());
  if (llvm::none_of(users, llvm::IsaPred<CacheWriteOp>))
    return;
  if (!llvm::all_of(users, storesAgain))
    return noteNotFused(write, kShared, "a later layer has another window, or another use for it");
  if (spansStages(graph, write, users))
    return noteNotFused(write, kShared, "a later layer that needs it is on another stage");
  returned.set(write);
  for (const LayerOp layer : graph.applicationsOf(write->getParentOp()))
    layer->getResult(returned.getOperandNumber()).setType(write.getType());
  for (Value taker : *takers) {
    taker.setType(write.getType());
    for (Operation *again : llvm::to_vector(taker.getUsers()))
      replace(again, taker);
  }
  noteFused(write, kShared, "later layers attend to it too");
}

struct ShareCaches : impl::ShareCachesBase<ShareCaches> {
  void runOnOperation() override {
    const auto functions = getOperation().getOps<func::FuncOp>();
    llvm::for_each(functions, shareWithin);
    const StepGraph graph(getOperation());
    for (func::FuncOp function : functions) {
      if (graph.applicationsOf(function).empty())
        continue;
      for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
        for (Operation *user : llvm::to_vector(returned.get().getUsers()))
          if (auto write = dyn_cast<CacheWriteOp>(user);
              write && write.getInput() == returned.get())
            handOn(graph, returned, write);
    }
    for (func::FuncOp function : functions) {
      eraseDeadOps(function.front());
      updateSignature(function);
    }
  }
};

} // namespace
} // namespace llmc
