// Decides, on one prime axis, how long the sum over ranks can be put off. A LoRA branch then shares
// its matmul's all-reduce, and so do the gradients that Q, K and V send back.
#pragma once

#include "compiler/Transforms/Sharding/Splits.h"

namespace llmc {

class PartialSums {
public:
  PartialSums(const StepGraph &graph, const Splits &splits, const Mesh &mesh, int axis);

  /// The op in which the value's partial sums began, if it is made as such. Otherwise null.
  mlir::Operation *originOf(mlir::Value value) const {
    return origins_.lookup(graph_.definitionOf(value));
  }
  /// Whether the value's readers find it still unsummed.
  bool staysPartial(mlir::Value value) const {
    return originOf(value) != nullptr && worthDeferring_.contains(graph_.definitionOf(value));
  }
  /// Whether the use takes it so.
  bool takesPartial(mlir::OpOperand &use) const { return passing_.contains(&use); }

private:
  void findPassing(bool deferAll);
  void findWorthDeferring();

  const StepGraph &graph_;
  const Splits &splits_;
  int axis_;
  bool isBatchAxis_;
  llvm::DenseMap<mlir::Value, mlir::Operation *> origins_;
  llvm::DenseSet<mlir::OpOperand *> passing_;
  llvm::DenseSet<mlir::Value> worthDeferring_;
};

} // namespace llmc
