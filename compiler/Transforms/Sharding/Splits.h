// Which factor each op splits on each prime axis.
#pragma once

#include "compiler/Transforms/Sharding/Factors.h"
#include "compiler/Transforms/Sharding/StepGraph.h"

namespace llmc {

class Splits {
public:
  /// Propagates from the weights and from `transformer.shard` to a fixed point. Borrows both.
  Splits(const StepGraph &graph, const Mesh &mesh);

  const Factors &factorsOf(mlir::Operation *op) const { return factors_[op]; }
  bool splitsOn(mlir::Operation *op, int axis) const { return cuts_.contains({op, axis}); }

  /// A state of a Sharding: what the op gives if none of its operands is a partial sum.
  int64_t given(mlir::OpResult result, int axis) const;
  /// Where the value is cut, or Sharding::kWhole. It may be an argument or a layer's result.
  int64_t cutOf(mlir::Value value, int axis) const;
  /// Where the use needs its value cut, or Sharding::kWhole.
  int64_t needed(mlir::OpOperand &use, int axis) const;
  /// Where all readers agree that they need it cut, or Sharding::kWhole.
  int64_t neededByAll(mlir::Value value, int axis) const;

private:
  bool adopt(mlir::Operation *op, int axis, unsigned tensor, int64_t outer);
  bool followOperands(mlir::Operation *op, int axis);
  bool followReaders(mlir::Operation *op, int axis);

  const StepGraph &graph_;
  const Mesh &mesh_;
  mutable FactorTable factors_;
  llvm::DenseMap<std::pair<mlir::Operation *, int>, FactorCut> cuts_;
};

} // namespace llmc
