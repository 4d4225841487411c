// Index arithmetic for generated code.
#pragma once

#include "dialects/Transformer/Transformer.h"

#include <limits>

namespace llmc {

/// Indices are never negative. Constants fold, and a division undoes the products that made its
/// dividend, which LLVM cannot: it does not know that nothing wraps.
class Indices {
public:
  explicit Indices(mlir::ImplicitLocOpBuilder &builder) : builder_(builder) {}

  mlir::Value constant(int64_t value);
  mlir::Value add(mlir::Value left, mlir::Value right);
  mlir::Value add(mlir::Value left, int64_t right) { return add(left, constant(right)); }
  mlir::Value times(mlir::Value left, int64_t right);
  mlir::Value divide(mlir::Value left, int64_t right);
  mlir::Value remainder(mlir::Value left, int64_t right);
  mlir::Value isBelow(mlir::Value left, mlir::Value right);
  mlir::Value isBelow(mlir::Value left, int64_t right) { return isBelow(left, constant(right)); }

  struct Range {
    int64_t least = 0, most = std::numeric_limits<int64_t>::max();
  };
  /// What the constants and loop bounds that an index is made of say about it.
  static Range rangeOf(mlir::Value index);

  /// The indices of row-major element `flat` of `shape`.
  llvm::SmallVector<mlir::Value> split(mlir::Value flat, llvm::ArrayRef<int64_t> shape);
  /// All the indices of a tensor of `type`, given the row and those within it.
  llvm::SmallVector<mlir::Value> inRow(mlir::Type type, mlir::Value row, mlir::ValueRange within);

private:
  /// `multiple * divisor + rest`.
  struct Terms {
    mlir::Value multiple, rest;
  };
  Terms separate(mlir::Value index, int64_t factor, int64_t divisor);

  mlir::ImplicitLocOpBuilder &builder_;
};

} // namespace llmc
