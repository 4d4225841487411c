#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Uses.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FUSEEPILOGUES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Code generation recurses along an epilogue. Real ones have a few dozen ops at most.
constexpr size_t kMaxOpsInProjection = 256;

bool isCandidate(Operation *op) {
  return !op->hasAttr(kUnfused) && isa<func::FuncOp>(op->getParentOp()) &&
         (op->hasTrait<Columnwise>() || isa<PairwiseOpInterface>(op) || isElementwise(op));
}

/// Adds the matmul to an activation that was stored elsewhere.
bool isResidualAdd(Operation *op, FusionOp projection) {
  return isa<arith::AddFOp>(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
           Operation *source = operand.getDefiningOp();
           return source != projection && !(source && source->hasTrait<View>());
         });
}

/// Whether all that `op` gives is computed anyway by kernels that reduce rows or sum tokens.
bool onlyFeedsReductions(Operation *op) {
  if (!isElementwise(op))
    return false;
  // The first other user settles it, so a long residual stream is not followed to its end.
  bool only = true;
  usesThrough(op->getResult(0), [&](Operation *user) {
    only &= user->hasTrait<RowReduction>() || isa<SumTokensOp>(user) || isElementwise(user);
    return only && isElementwise(user);
  });
  return only;
}

SmallVector<Operation *> candidatesOf(FusionOp projection) {
  SmallVector<Operation *> consumers = llvm::filter_to_vector(projection->getUsers(), isCandidate);
  sortByPlace(consumers);
  return consumers;
}

StringRef nameOf(Operation *consumer, FusionOp projection) {
  return isResidualAdd(consumer, projection) ? "residual" : reportName(consumer);
}

bool keepsRowOrder(FusionOp projection) {
  return isTraining(projection) || llvm::any_of(*projection.getBody(), [](Operation &op) {
           return isMatmul(&op) && isTransposed(&op);
         });
}

struct FuseEpilogues : impl::FuseEpiloguesBase<FuseEpilogues> {
  using Base::Base;

  Status check(FusionOp projection, Operation *consumer) const {
    if (!residuals && isResidualAdd(consumer, projection))
      return fail("its switch is off");
    if (llvm::hasNItemsOrMore(*projection.getBody(), kMaxOpsInProjection))
      return fail("the epilogue is full");
    if (isTraining(consumer) && onlyFeedsReductions(consumer))
      return fail("the kernel that reduces it stores less");
    if (llvm::any_of(consumer->getOperands(),
                     [](Value operand) { return isShallowMatmul(operand.getDefiningOp()); }))
      return fail("it joins a matmul of few terms, which is then never stored");
    if (isElementwise(consumer) && !mayBeInEpilogue(consumer))
      return fail("epilogues do not support this op");
    // A select is what zeroes the other ranks' assignments.
    if (isa<arith::SelectOp>(consumer) &&
        llvm::any_of(*projection.getBody(), [](Operation &op) { return ownersOf(&op) > 1; }))
      return fail("the kernel skips the rows of other ranks' experts");
    if (auto write = dyn_cast<CacheWriteOp>(consumer); write && write.getPeaks())
      return fail("a cache of codes needs whole heads for their scales");
    if (auto pairwise = dyn_cast<PairwiseOpInterface>(consumer);
        pairwise && pairwise.getColumnPairing().distance > 1 && keepsRowOrder(projection))
      return fail("the weight's rows are kept in their stored order");
    if (!canShareRegion({projection, consumer}))
      return fail("another of its operands needs the finished matmul");
    return analyseProjection(*projection.getBody(), consumer).status();
  }

  /// Takes in one consumer, and returns the new region, or null if none can join.
  FusionOp grow(FusionOp projection) const {
    for (Operation *consumer : candidatesOf(projection)) {
      if (!check(projection, consumer).ok())
        continue;
      if (!consumer->hasTrait<View>())
        noteFused(consumer, nameOf(consumer, projection), "in the epilogue of its projection");
      return fuse({projection, consumer}, FusionKind::Projection);
    }
    return {};
  }

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      for (FusionOp projection : projectionsIn(function))
        while (projection)
          projection = grow(projection);
      // A refusal is final only now: an op that one projection turned down may have joined another.
      for (const FusionOp projection : projectionsIn(function))
        for (Operation *consumer : candidatesOf(projection))
          if (const Status refusal = check(projection, consumer); !refusal.ok())
            noteNotFused(consumer, nameOf(consumer, projection),
                         "not in its projection: " + refusal.message());
    }
  }
};

} // namespace
} // namespace llmc
