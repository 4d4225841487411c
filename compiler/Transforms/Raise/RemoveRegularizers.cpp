#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_REMOVEREGULARIZERS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

struct RemoveRegularizers : impl::RemoveRegularizersBase<RemoveRegularizers> {
  using Base::Base;

  bool keeps(Operation *op, FloatAttr rate) const {
    return isTraining(op) && !allDropout && rate && rate.getValueAsDouble() > 0;
  }

  void runOnOperation() override {
    getOperation().walk([&](DropoutOp dropout) {
      if (keeps(dropout, dropout.getRateAttr()))
        return;
      dropout.replaceAllUsesWith(dropout.getInput());
      dropout.erase();
    });
    getOperation().walk([&](AttentionOp attention) {
      if (!keeps(attention, attention.getDropoutAttr()))
        attention.removeDropoutAttr();
    });
    getOperation().walk([](RouteOp route) {
      if (!isTraining(route))
        route.removeBalanceAttr();
    });
  }
};

} // namespace
} // namespace llmc
