#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FUSENORMS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// The projection that has `use` as the input of a matmul, or null.
FusionOp projectionFedBy(OpOperand &use) {
  auto linear = dyn_cast<LinearOp>(use.getOwner());
  if (!linear || linear.getTransposed() || use.getOperandNumber() != 0)
    return {};
  return dyn_cast<FusionOp>(use.getOwner()->getParentOp());
}

bool joinProjection(Operation *norm) {
  FusionOp projection;
  for (OpOperand &use : norm->getUses())
    projection = projection ? projection : projectionFedBy(use);
  if (!projection)
    return false;
  const auto refuse = [&](StringRef reason) {
    noteNotFused(norm, "norm+projection", reason);
    return false;
  };
  if (llvm::any_of(norm->getUses(),
                   [&](OpOperand &use) { return projectionFedBy(use) != projection; }))
    return refuse("the normed value has other users");
  // A kernel may fetch them before its predecessor has finished.
  if (llvm::any_of(norm->getOperands().drop_front(),
                   [](Value vector) { return !vector.getDefiningOp<WeightOp>(); }))
    return refuse("the norm's gain or shift is computed, not a weight");
  noteFused(norm, "norm+projection", reportName(norm) + " runs inside the matmul that it feeds");
  fuse({projection, norm}, FusionKind::Projection);
  return true;
}

void joinResidual(Operation *norm) {
  auto add = norm->getOperand(0).getDefiningOp<arith::AddFOp>();
  if (!add || add->hasAttr(kUnfused))
    return;
  if (!canShareRegion({add, norm}))
    return noteNotFused(norm, "residual+norm", "the norm's gain depends on the sum");
  noteFused(norm, "residual+norm", "one kernel adds and normalises");
  fuse({norm, add}, FusionKind::Generated);
}

struct FuseNorms : impl::FuseNormsBase<FuseNorms> {
  void runOnOperation() override {
    SmallVector<Operation *> norms;
    getOperation().walk([&](Operation *op) {
      if (isa<RmsNormOp, LayerNormOp>(op) && outermost(op) == op)
        norms.push_back(op);
    });
    for (Operation *norm : norms)
      if (!joinProjection(norm))
        joinResidual(norm);
  }
};

} // namespace
} // namespace llmc
