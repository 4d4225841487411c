#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Sharding/StepGraph.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_DEFERREDUCTIONS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// The all-reduce whose sum `user` alone takes, to add it to a gradient, or null.
CollectiveOp reductionBefore(Operation *user) {
  auto accumulate = dyn_cast<AccumulateOp>(user);
  auto sum = accumulate ? accumulate.getInput().getDefiningOp<CollectiveOp>() : CollectiveOp();
  return sum && sum.getKind() == Exchange::AllReduce && sum->hasOneUse() ? sum : CollectiveOp();
}

/// Equal for any two names that could stand for one tensor.
std::string familyOf(WeightOp weight) {
  std::string name = substitute(weight.getName().str(), kLayerPlaceholder, 0);
  llvm::erase_if(name, llvm::isDigit);
  return name;
}

struct DeferReductions : impl::DeferReductionsBase<DeferReductions> {
  void runOnOperation() override {
    if (meshOf(getOperation()).stages() == 1)
      return;
    // All that is added to a gradient must be partial alike, or the sum would repeat some of it.
    std::map<std::string, SetVector<uint64_t>> axes;
    SmallVector<std::pair<WeightStateOp, Operation *>> additions;
    getOperation().walk([&](WeightStateOp state) {
      for (Operation *user : state->getUsers()) {
        if (isa<SquareSumOp, AdamWOp>(user))
          continue;
        CollectiveOp sum = reductionBefore(user);
        axes[familyOf(weightBehind(state))].insert(sum ? sum.getAxes() : 0);
        additions.emplace_back(state, user);
      }
    });
    for (auto [state, user] : additions) {
      CollectiveOp sum = reductionBefore(user);
      if (!sum || axes[familyOf(weightBehind(state))].size() > 1)
        continue;
      state->setAttr(kPartialAxes, sum.getAxesAttr());
      sum.replaceAllUsesWith(sum.getInput());
      sum.erase();
    }
  }
};

} // namespace
} // namespace llmc
