#include "compiler/Transforms/Sharding/TensorLayout.h"

#include "compiler/Analysis/Projection.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

WeightOp matrixOf(Operation *op) {
  return isProduct(op) ? op->getOperand(1).getDefiningOp<WeightOp>() : WeightOp();
}

/// Every use of `columns` and of what comes of them, up to the next products or the function's end.
SmallVector<OpOperand *> usesUpToProducts(Value columns) {
  SmallVector<OpOperand *> uses;
  SetVector<Value> reached;
  reached.insert(columns);
  for (size_t next = 0; next < reached.size(); ++next)
    for (OpOperand &use : reached[next].getUses()) {
      uses.push_back(&use);
      if (!isProduct(use.getOwner()) && !isa<LayerOp>(use.getOwner()))
        reached.insert_range(use.getOwner()->getResults());
    }
  return uses;
}

/// Whether the use needs all of a product's columns together.
bool needsAllColumns(OpOperand *use) {
  Operation *user = use->getOwner();
  if (isProduct(user))
    return !matrixOf(user);
  return isa<LayerOp, func::ReturnOp, RouteOp>(user) ||
         (user->hasTrait<RowReduction>() && tokenShape(use->get().getType()).size() == 1);
}

unsigned dimensionOf(Operation *product, bool outputs) {
  return matrixOf(product).getType().getRank() - (outputs != isTransposed(product) ? 2 : 1);
}

} // namespace

HeadUse findHeadUse(Value columns) {
  HeadUse found;
  for (OpOperand *use : usesUpToProducts(columns))
    if (auto attention = dyn_cast<AttentionOp>(use->getOwner()); attention && !found.isQuery)
      found = {attention, use == &attention.getQueryMutable()};
  return found;
}

llvm::StringMap<unsigned> findParallelProducts(func::FuncOp function) {
  llvm::StringMap<unsigned> dimensions;
  for (Operation &op : function.getOps()) {
    if (!matrixOf(&op) || dimensions.contains(matrixOf(&op).getName()))
      continue;
    const SmallVector<OpOperand *> uses = usesUpToProducts(op.getResult(0));
    if (llvm::any_of(uses, needsAllColumns))
      continue;
    dimensions[matrixOf(&op).getName()] = dimensionOf(&op, /*outputs=*/true);
    for (OpOperand *use : uses)
      if (Operation *next = use->getOwner(); isProduct(next))
        dimensions.try_emplace(matrixOf(next).getName(), dimensionOf(next, /*outputs=*/false));
  }
  return dimensions;
}

} // namespace llmc
