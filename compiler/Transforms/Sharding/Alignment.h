// Finds where in a dimension a cut should lie, by following it through a function's ops.
#pragma once

#include "compiler/Transforms/Sharding/Factors.h"

#include "llvm/ADT/MapVector.h"

namespace llmc {

struct Alignment {
  int64_t outer = 0;
  /// The ops at which the cut cannot go on, and the tensor would have to be gathered.
  int64_t obstacles = 0;
  /// Every value that the cut carries over to, and where it lies there.
  llvm::MapVector<mlir::Value, int64_t> reached;
};

/// Of the cuts on `axis` in that dimension of `value` that `sharding` admits, the first with the
/// fewest obstacles. Nothing if the dimension does not divide.
std::optional<Alignment> alignCut(mlir::Value value, unsigned dimension, const Sharding &sharding,
                                  int axis, FactorTable &factors);

} // namespace llmc
