#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FUSEELEMENTWISE
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A kernel's code holds a copy of a producer for each way of reaching it, so chains stay short.
constexpr size_t kMaxChain = 32;
constexpr int64_t kMaxRereaders = 3;
/// A concatenation reads each of its inputs for every element.
constexpr unsigned kMaxFusedConcat = 8;

bool isView(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  return op->hasTrait<View>() || (constant && isa<SplatElementsAttr>(constant.getValue()));
}

/// Reads its input at several places for one element, which multiplies the copies before it.
bool rereads(Operation &op) {
  return isa<PairwiseOpInterface, ConcatOp>(op) || op.hasTrait<RowReduction>() ||
         isShallowMatmul(&op);
}

bool isCheapPerElement(Operation *op) {
  return isView(op) || isElementwise(op) || op->hasTrait<Elemental>() || isShallowMatmul(op);
}

/// Gives each user its own copy of a view, so that each can fold it into its indexing.
void copyViews(Block &body) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    if (!isView(&op))
      continue;
    DenseMap<Operation *, Operation *> copies;
    for (OpOperand &use : llvm::make_early_inc_range(op.getUses())) {
      Operation *user = outermost(use.getOwner());
      Operation *&copy = copies[user];
      copy = copy ? copy : OpBuilder(user).clone(op);
      use.set(copy->getResult(0));
    }
    op.erase();
  }
}

/// Whether each row of the result needs only the same row of `operand`.
bool keepsRows(Operation *op, Value operand) {
  if (isa<CacheWriteOp, YieldOp>(op))
    return true;
  const bool readsOwnRow = isElementwise(op) || op->hasTrait<Columnwise>() ||
                           op->hasTrait<RowReduction>() || isa<PairwiseOpInterface>(op);
  return readsOwnRow && tokenShape(op->getResult(0).getType()) == tokenShape(operand.getType());
}

/// A kernel computes a statistic once, for the row that it is writing. So all that depends on the
/// statistic must stay in that row.
bool staysInRow(Value statistic) {
  SetVector<Value> dependents;
  dependents.insert(statistic);
  for (size_t next = 0; next < dependents.size(); ++next)
    for (Operation *user : dependents[next].getUsers()) {
      if (!keepsRows(user, dependents[next]))
        return false;
      if (!isa<CacheWriteOp, YieldOp>(user))
        dependents.insert(user->getResult(0));
    }
  return true;
}

/// Whether a projection's epilogue can take in `view`.
bool suitsEpilogue(Operation *view, FusionOp projection) {
  // A matmul's input is read many times over, and a tuned kernel reads it from memory.
  if (llvm::any_of(view->getUsers(), [](Operation *user) {
        return isMatmul(user) || user->hasTrait<RowReduction>();
      }))
    return false;
  // Inside the region, a matmul's weight is the merged and reordered one.
  return llvm::none_of(*projection.getBody(), [&](Operation &op) {
    return isMatmul(&op) && llvm::is_contained(view->getOperands(), op.getOperand(1));
  });
}

class ChainFuser {
public:
  ChainFuser(bool chains, bool norms) : chains_(chains), norms_(norms) {}

  void run(Block &body) {
    copyViews(body);
    // Backwards, so that a consumer takes in its producers before they get regions of their own.
    for (Operation *op = &body.back(); op; op = op->getPrevNode()) {
      if (op->hasTrait<BufferSource>() || isa<LayerOp, ReshapeOp, func::ReturnOp>(op))
        continue;
      FusionOp region = regionFor(op);
      while (Operation *producer = nextProducer(region))
        // Reports name a region after the first of these, and count a matmul's work under that
        // name.
        region = isMatmul(producer) ? fuse({producer, region}, region.getKind())
                                    : fuse({region, producer}, region.getKind());
      report(region);
      op = region;
    }
  }

private:
  static FusionOp regionFor(Operation *op) {
    if (auto region = dyn_cast<FusionOp>(op))
      return region;
    return fuse(op, isa<TunedOpInterface>(op) ? FusionKind::Library : FusionKind::Generated);
  }

  bool canJoin(Operation *producer, FusionOp region) const {
    if (!llvm::all_of(producer->getUsers(),
                      [&](Operation *user) { return outermost(user) == region; }))
      return false;
    if (region.getKind() == FusionKind::Library)
      return producer->hasTrait<SumsTokens>() && isa<AccumulateOp>(*producer->user_begin());
    if (region.getKind() == FusionKind::Projection)
      return isView(producer) && suitsEpilogue(producer, region);
    if (isView(producer))
      return true;
    Block &body = *region.getBody();
    const auto standsAlone = [&](Operation &op) {
      return op.hasAttr(kUnfused) || (isMatmul(&op) && !isShallowMatmul(&op)) ||
             (isa<ConcatOp>(op) && op.getNumOperands() > kMaxFusedConcat) ||
             (!norms_ && op.hasTrait<RowReduction>());
    };
    if (!chains_ || standsAlone(*producer) || llvm::any_of(body, standsAlone) ||
        llvm::any_of(producer->getUsers(), isMatmul) || llvm::hasNItemsOrMore(body, kMaxChain) ||
        (rereads(*producer) && llvm::count_if(body, rereads) >= kMaxRereaders))
      return false;
    return isCheapPerElement(producer) ||
           (producer->hasTrait<RowReduction>() && staysInRow(producer->getResult(0)));
  }

  Operation *nextProducer(FusionOp region) const {
    for (const Value input : inputsOf(region))
      if (Operation *producer = input.getDefiningOp(); producer && canJoin(producer, region))
        return producer;
    return nullptr;
  }

  static void report(FusionOp region) {
    if (region.getKind() != FusionKind::Generated)
      return;
    SmallVector<StringRef> names;
    for (Operation &op : region.getBody()->without_terminator()) {
      if (isa<CompositeOpInterface>(op))
        noteFused(&op, reportName(&op), "in one generated kernel");
      if (!isView(&op))
        names.push_back(reportName(&op));
    }
    if (names.size() > 1)
      noteFused(region, "elementwise chain", llvm::join(names, ", "));
  }

  bool chains_, norms_;
};

struct FuseElementwise : impl::FuseElementwiseBase<FuseElementwise> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      ChainFuser(chains, norms).run(function.front());
  }
};

} // namespace
} // namespace llmc
