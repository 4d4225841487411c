// The structure of a projection: which matmuls it merges, and how their columns pair up.
#pragma once

#include "dialects/Transformer/Transformer.h"
#include "runtime/base/Status.h"

namespace llmc {

/// `linear` or `expert_linear`. Operand 0 is the input and operand 1 the weight.
bool isMatmul(mlir::Operation *op);
bool isTransposed(mlir::Operation *matmul);
/// Null unless `op` is a matmul whose matrix comes straight from the checkpoint.
transformer::WeightOp storedMatrixOf(mlir::Operation *op);

/// A sum of up to this many terms costs about as much as an elementwise op.
inline constexpr int64_t kShortSum = 16;
/// A `linear` of such sums, as in a LoRA of low rank, that is in no projection.
bool isShallowMatmul(mlir::Operation *op);

/// A run of the merged matmul's columns that has an epilogue of its own.
struct Segment {
  /// With two matmuls, pair j is column j of each. With one, `pairing` says.
  llvm::SmallVector<mlir::Operation *, 2> matmuls;
  ColumnPairing pairing;
  bool mixesPairs = false;
  int64_t firstColumn = 0;

  int64_t matmulWidth() const { return transformer::lastSize(matmuls[0]->getResult(0)); }
  int64_t columns() const { return matmulWidth() * std::ssize(matmuls); }
};

struct Projection {
  mlir::Value input;               ///< Before the norm.
  mlir::Operation *norm = nullptr; ///< Or null.
  mlir::Value experts;             ///< Null unless the matmuls are expert_linear.
  llvm::SmallVector<Segment> segments;
  /// For each value that depends on a matmul, one of the matmuls.
  llvm::DenseMap<mlir::Value, mlir::Operation *> sources;

  int64_t columns() const { return segments.back().firstColumn + segments.back().columns(); }
  /// Null for a value that depends on no matmul.
  const Segment *segmentOf(mlir::Value value) const;
};

/// Reads the ops of a projection. If `consumer`, which uses the results of the region around
/// `body`, is given, reads them as if it had joined; a failure then says why it cannot.
Result<Projection> analyseProjection(mlir::Block &body, mlir::Operation *consumer = nullptr);

/// The `arith` and `math` ops that an epilogue may have, on every target, so that all run the same
/// schedule. They are cheap, and work on floats.
bool mayBeInEpilogue(mlir::Operation *elementwise);

} // namespace llmc
