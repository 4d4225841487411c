#include "compiler/Transforms/Sharding/TensorLayout.h"

#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Uses.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Whether the use needs all of a matmul's columns together.
bool needsAllColumns(OpOperand *use) {
  Operation *user = use->getOwner();
  if (isMatmul(user))
    return !storedMatrixOf(user) || lastSize(user->getOperand(0)) == 1;
  return isa<LayerOp, func::ReturnOp, RouteOp>(user) ||
         (user->hasTrait<RowReduction>() && tokenShape(use->get().getType()).size() == 1);
}

unsigned dimensionOf(Operation *matmul, bool outputs) {
  return storedMatrixOf(matmul).getType().getRank() - (outputs != isTransposed(matmul) ? 2 : 1);
}

} // namespace

HeadUse findHeadUse(Value columns) {
  HeadUse found;
  for (OpOperand *use : usesUpToMatmuls(columns))
    if (auto attention = dyn_cast<AttentionOp>(use->getOwner()); attention && !found.isQuery)
      found = {attention, use == &attention.getQueryMutable()};
  return found;
}

llvm::StringMap<unsigned> findParallelMatmuls(func::FuncOp function) {
  llvm::StringMap<unsigned> dimensions;
  for (Operation &op : function.getOps()) {
    if (!storedMatrixOf(&op) || dimensions.contains(storedMatrixOf(&op).getName()))
      continue;
    const SmallVector<OpOperand *> uses = usesUpToMatmuls(op.getResult(0));
    // No mesh divides a single column, such as a gate's.
    if (lastSize(op.getResult(0)) == 1 || llvm::any_of(uses, needsAllColumns))
      continue;
    dimensions[storedMatrixOf(&op).getName()] = dimensionOf(&op, /*outputs=*/true);
    for (OpOperand *use : uses) {
      if (Operation *next = use->getOwner(); isMatmul(next))
        dimensions.try_emplace(storedMatrixOf(next).getName(),
                               dimensionOf(next, /*outputs=*/false));
      // A filter has a row for each of the columns that it meets.
      if (auto convolution = dyn_cast<CausalConvOp>(use->getOwner()))
        if (auto filter = convolution.getFilter().getDefiningOp<WeightOp>())
          dimensions.try_emplace(filter.getName(), 0);
      // The experts' biases have a column for each.
      for (const Value operand : use->getOwner()->getOperands())
        if (auto biases = operand.getDefiningOp<ExpertBiasOp>())
          if (auto table = biases.getTable().getDefiningOp<WeightOp>())
            dimensions.try_emplace(table.getName(), 1);
    }
  }
  return dimensions;
}

} // namespace llmc
