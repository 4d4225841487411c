#include "compiler/Analysis/Roles.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Uses.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

bool feedsRouter(Operation *matmul) {
  const auto keepsColumns = [](Operation *user) {
    return user->hasTrait<Columnwise>() || isElementwise(user) || isa<ShardOp, SoftmaxOp>(user);
  };
  return llvm::any_of(usesThrough(matmul->getResult(0), keepsColumns),
                      [](OpOperand *use) { return isa<RouteOp>(use->getOwner()); });
}

bool takesCodes(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto embedding = dyn_cast<EmbeddingOp>(user))
    return !embedding.getIds().getDefiningOp<PositionsOp>();
  return isMatmul(user) && use.getOperandNumber() == 1 && !isTransposed(user) && !feedsRouter(user);
}

} // namespace

bool mayBeEncoded(WeightOp weight) {
  return !isAdapterFactor(weight) && weight.getRole() == Role::Frozen &&
         llvm::all_of(weight->getUses(), takesCodes);
}

bool hasRowForEachToken(WeightOp weight) {
  auto function = weight->getParentOfType<func::FuncOp>();
  return llvm::any_of(weight->getUsers(), llvm::IsaPred<EmbeddingOp>) ||
         (function.isPublic() && weight.getType().getRank() == 2 &&
          weight.getType().getDimSize(0) == tokenWidth(function.getResultTypes()[0]));
}

bool feedsCache(WeightOp weight) {
  return llvm::any_of(weight->getUsers(), [](Operation *matmul) {
    return llvm::any_of(usesUpToMatmuls(matmul->getResult(0)), [](OpOperand *use) {
      auto attention = dyn_cast<AttentionOp>(use->getOwner());
      return attention && use != &attention.getQueryMutable();
    });
  });
}

bool narrows(WeightOp weight) {
  return llvm::any_of(weight->getUsers(),
                      [](Operation *matmul) {
                        return isMatmul(matmul) && matmul->getOperand(0).getDefiningOp<GluOp>();
                      }) ||
         (weight.getType().getRank() == 2 && lastSize(weight) > 2 * weight.getType().getDimSize(0));
}

} // namespace llmc
