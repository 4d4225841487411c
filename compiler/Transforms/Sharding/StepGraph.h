// The ops of all steps in the order in which they first run, seen through layers and caches.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// The weight whose gradient or optimizer array `state` is.
transformer::WeightOp weightBehind(mlir::Value state);

class StepGraph {
public:
  explicit StepGraph(mlir::ModuleOp module);

  /// A layer's function comes right behind its first application.
  llvm::ArrayRef<mlir::Operation *> ops() const { return ops_; }
  mlir::func::FuncOp calleeOf(transformer::LayerOp layer) const;

  /// For a layer's result, what its function returns. For an argument, what its first application
  /// passes. Null for any other value.
  mlir::Value sourceOf(mlir::Value value) const { return sources_.lookup(value); }
  /// The op's result at the end of the chain of sourceOf(), which may be the value itself.
  mlir::OpResult definitionOf(mlir::Value value) const;
  /// The uses that read the value in the end. That looks through cache writes, and follows a value
  /// that one function returns only for another to take, as a backward pass does what was saved.
  llvm::SmallVector<mlir::OpOperand *> readersOf(mlir::Value value) const;
  /// The arguments that take a value that a layer's function returns, if nothing else does and they
  /// take nothing else.
  std::optional<llvm::SetVector<mlir::Value>> takersOf(mlir::OpOperand &returned) const;
  /// Empty for a step.
  llvm::SmallVector<transformer::LayerOp> applicationsOf(mlir::Operation *function) const {
    return applications_.lookup(function);
  }

private:
  void add(mlir::func::FuncOp function);

  mlir::SymbolTable functions_;
  std::vector<mlir::Operation *> ops_;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<transformer::LayerOp>> applications_;
  llvm::DenseMap<mlir::Value, mlir::Value> sources_;
  llvm::DenseMap<mlir::OpOperand *, llvm::SetVector<mlir::Value>> takers_;
};

} // namespace llmc
