#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_DECOMPOSECOMPOSITES
#include "compiler/Passes.h.inc"

namespace {

struct MarkUnfused : OpBuilder::Listener {
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (!op->hasTrait<View>())
      op->setAttr(kUnfused, UnitAttr::get(op->getContext()));
  }
};

struct DecomposeComposites : impl::DecomposeCompositesBase<DecomposeComposites> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([](DecomposableOpInterface op) {
      if (!op->hasTrait<Expands>())
        return;
      ImplicitLocOpBuilder builder(op.getLoc(), op);
      op->replaceAllUsesWith(op.decompose(builder));
      op.erase();
    });
    getOperation().walk([&](CompositeOpInterface op) {
      if (op.getFusionSwitch() == FusionSwitch::Rope ? keepRope : keepBiasActivation)
        return;
      noteNotFused(op, op.getFusionName(), "its switch is off");
      MarkUnfused marker;
      ImplicitLocOpBuilder builder(op.getLoc(), op, &marker);
      op->replaceAllUsesWith(cast<DecomposableOpInterface>(*op).decompose(builder));
      op.erase();
    });
  }
};

} // namespace
} // namespace llmc
