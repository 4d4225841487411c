// Bounds on the elements of a model's values that hold for all tokens and all weights.
#pragma once

#include "mlir/IR/Operation.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace llmc {

/// Whether the op takes a quotient or a remainder.
bool dividesIntegers(mlir::Operation *op);
bool dividesSigned(mlir::Operation *op);

/// Knows nothing at first but the tokens. Ops are then given to it in the order in which they run.
class ValueRanges {
public:
  ValueRanges(mlir::Value tokens, int64_t vocabulary, int64_t positions);

  /// Of an op that has no flag, such as `nsw`, which lets a result be undefined.
  void infer(mlir::Operation *op);
  void copy(mlir::ValueRange from, mlir::ValueRange to);

  mlir::ConstantIntRanges ofInteger(mlir::Value value) const;
  bool mayBeNan(mlir::Value value) const { return reals_.lookup(value).mayBeNan; }

  struct Reals {
    double least = -std::numeric_limits<double>::infinity();
    double most = std::numeric_limits<double>::infinity();
    bool mayBeNan = true;
  };

private:
  mlir::ConstantIntRanges inferInteger(mlir::Operation *op) const;
  Reals inferReals(mlir::Operation *op) const;

  int64_t positions_;
  llvm::DenseMap<mlir::Value, mlir::ConstantIntRanges> integers_;
  llvm::DenseMap<mlir::Value, Reals> reals_;
};

} // namespace llmc
