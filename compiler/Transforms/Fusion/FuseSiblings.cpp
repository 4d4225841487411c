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

/// The first of the `earlier` regions that can run as one with `later`, or null.
FusionOp findSibling(FusionOp later, const DenseSet<Operation *> &earlier) {
  SetVector<Operation *> readers;
  for (const Value input : inputsOf(later))
    if (input.getType() == later.getResultTypes().front())
      for (Operation *user : input.getUsers())
        if (earlier.contains(outermost(user)))
          readers.insert(outermost(user));
  SmallVector<Operation *> candidates(readers.begin(), readers.end());
  sortByPlace(candidates);
  for (Operation *candidate : candidates)
    if (areSiblings(cast<FusionOp>(candidate), later))
      return cast<FusionOp>(candidate);
  return {};
}

void joinSiblings(func::FuncOp function) {
  DenseSet<Operation *> earlier;
  for (FusionOp later : llvm::filter_to_vector(function.getOps<FusionOp>(), reducesRows)) {
    while (const FusionOp sibling = findSibling(later, earlier)) {
      noteFused(later, "siblings", "kernels that read the same rows run as one");
      earlier.erase(sibling);
      later = fuse({sibling, later}, FusionKind::Generated);
    }
    earlier.insert(later);
  }
}

struct FuseSiblings : impl::FuseSiblingsBase<FuseSiblings> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isTraining(function))
        joinSiblings(function);
  }
};

} // namespace
} // namespace llmc
