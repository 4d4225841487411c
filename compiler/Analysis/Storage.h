// Decides the element type in which each value is kept in memory.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

struct StorageTypes {
  mlir::Type model;                             ///< Matrices and the KV cache.
  mlir::Type narrow;                            ///< What tuned matmuls and attention read.
  const mlir::SymbolTable *functions = nullptr; ///< Of the module, for choose().

  /// The storage that a tuned kernel insists on for this use, or null if any will do.
  mlir::Type demandedBy(mlir::OpOperand &use) const;

  /// For the result of a region, which `produced` gives inside it: what its producer must write,
  /// else what all its tuned users read, else 32 bits.
  ///
  /// Training keeps far more, so there users count across layers, and a value that nobody insists
  /// on is narrow if it is only summed over tokens, or comes from a matmul and from nothing of its
  /// size among `wideInputs`. That leaves the residual stream wide. `layer` applies the region's
  /// function.
  mlir::Type choose(mlir::Value result, mlir::OpResult produced, transformer::LayerOp layer,
                    llvm::ArrayRef<mlir::Value> wideInputs) const;
};

/// How the device keeps a weight in a model of `modelType`. Vectors are small, and stay f32.
mlir::Type weightStorage(transformer::WeightOp weight, mlir::Type modelType);

/// f32 for floats, and i32 for all else.
mlir::Type wideStorage(mlir::Type type);

} // namespace llmc
