#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

namespace {

/// Users of a region's earlier ops may stand before it. This moves those and no others, in their
/// order, since a later place keeps their operands alive for longer.
void moveUsersBehind(FusionOp region) {
  // Asking numbers the new op between its neighbours. Left until one of those is new too, it would
  // make MLIR number the whole block again.
  std::ignore = region->isBeforeInBlock(region->getNextNode());
  SetVector<Operation *> early;
  early.insert(region);
  for (size_t next = 0; next < early.size(); ++next)
    for (Operation *user : early[next]->getUsers())
      if (outermost(user)->isBeforeInBlock(region))
        early.insert(outermost(user));
  SmallVector<Operation *> users(std::next(early.begin()), early.end());
  sortByPlace(users);
  for (Operation *user : llvm::reverse(users))
    user->moveAfter(region);
}

} // namespace

SetVector<Value> inputsOf(FusionOp region) {
  SetVector<Value> inputs;
  getUsedValuesDefinedAbove(region.getRegion(), inputs);
  return inputs;
}

void sortByPlace(MutableArrayRef<Operation *> ops) {
  llvm::sort(ops, [](Operation *left, Operation *right) { return left->isBeforeInBlock(right); });
}

Operation *outermost(Operation *op) {
  return isa<FusionOp>(op->getParentOp()) ? op->getParentOp() : op;
}

bool canShareRegion(ArrayRef<Operation *> ops) {
  Operation *last = *llvm::max_element(
      ops, [](Operation *left, Operation *right) { return left->isBeforeInBlock(right); });
  SetVector<Operation *> downstream;
  const auto reach = [&](Operation *user) {
    // No path leads back from behind the last op.
    if (user->isBeforeInBlock(last))
      downstream.insert(user);
  };
  for (Operation *op : ops)
    for (Operation *user : op->getUsers())
      if (!llvm::is_contained(ops, outermost(user)))
        reach(outermost(user));
  for (size_t next = 0; next < downstream.size(); ++next)
    for (Operation *user : downstream[next]->getUsers()) {
      if (llvm::is_contained(ops, outermost(user)))
        return false;
      reach(outermost(user));
    }
  return true;
}

FusionOp fuse(ArrayRef<Operation *> ops, FusionKind kind) {
  const Location location = ops.front()->getLoc();
  SmallVector<Operation *> ordered(ops);
  sortByPlace(ordered);
  OpBuilder builder(ordered.back()->getNextNode());

  auto body = std::make_unique<Block>();
  for (Operation *op : ordered) {
    auto region = dyn_cast<FusionOp>(op);
    if (!region) {
      op->moveBefore(body.get(), body->end());
      continue;
    }
    Operation *yield = region.getBody()->getTerminator();
    region.replaceAllUsesWith(yield->getOperands());
    yield->erase();
    body->getOperations().splice(body->end(), region.getBody()->getOperations());
    region.erase();
  }

  const auto isOutside = [inside = body.get()](OpOperand &use) {
    return use.getOwner()->getBlock() != inside;
  };
  SmallVector<Value> escaping;
  for (Operation &op : *body)
    for (const Value result : op.getResults())
      // A tuned kernel writes all its results, wanted or not, and a cache is read in later steps.
      if (llvm::any_of(result.getUses(), isOutside) ||
          ((kind == FusionKind::Library || isa<CacheWriteOp>(op)) && result.use_empty()))
        escaping.push_back(result);

  auto fusion = FusionOp::create(builder, location, ValueRange(escaping).getTypes(), kind);
  for (auto [value, result] : llvm::zip(escaping, fusion.getResults()))
    value.replaceUsesWithIf(result, isOutside);
  OpBuilder atEnd(builder.getContext());
  atEnd.setInsertionPointToEnd(body.get());
  YieldOp::create(atEnd, location, escaping);
  fusion.getRegion().push_back(body.release());
  moveUsersBehind(fusion);
  return fusion;
}

SmallVector<FusionOp> projectionsIn(func::FuncOp function) {
  return llvm::filter_to_vector(function.getOps<FusionOp>(), [](FusionOp region) {
    return region.getKind() == FusionKind::Projection;
  });
}

} // namespace llmc
