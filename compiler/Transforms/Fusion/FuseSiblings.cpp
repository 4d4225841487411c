#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FUSESIBLINGS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Such a kernel goes line by line, and so can take on any other that does.
bool reducesRows(FusionOp region) {
  const auto ops = region.getBody()->without_terminator();
  return region.getKind() == FusionKind::Generated &&
         llvm::any_of(ops, [](Operation &op) { return op.hasTrait<RowReduction>(); }) &&
         llvm::none_of(ops, [](Operation &op) { return op.hasAttr(kUnfused); });
}

bool areSiblings(FusionOp earlier, FusionOp later) {
  const Type type = earlier.getResultTypes().front();
  const SetVector<Value> ofEarlier = inputsOf(earlier), ofLater = inputsOf(later);
  return later.getResultTypes().front() == type &&
         llvm::any_of(
             ofLater,
             [&](Value input) { return input.getType() == type && ofEarlier.contains(input); }) &&
         llvm::none_of(ofLater, [&](Value input) { return input.getDefiningOp() == earlier; }) &&
         canShareRegion({earlier, later});
}

bool joinOnePair(func::FuncOp function) {
  const auto regions = llvm::filter_to_vector(function.getOps<FusionOp>(), reducesRows);
  for (const auto [index, later] : llvm::enumerate(regions))
    for (const FusionOp earlier : ArrayRef(regions).take_front(index))
      if (areSiblings(earlier, later)) {
        noteFused(later, "siblings", "kernels that read the same rows run as one");
        fuse({earlier, later}, FusionKind::Generated);
        return true;
      }
  return false;
}

struct FuseSiblings : impl::FuseSiblingsBase<FuseSiblings> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      while (isTraining(function) && joinOnePair(function)) {
      }
  }
};

} // namespace
} // namespace llmc
