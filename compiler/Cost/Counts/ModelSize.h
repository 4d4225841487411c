// The size of a model, and the work of one token.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

struct ModelSize {
  int64_t vocabulary = 0;
  int64_t parameters = 0; ///< A tied weight counts once.
  /// The bytes of the matrices that one token is multiplied by.
  int64_t streamedWeightBytes = 0;
};

/// Needs a checked model whose data type is set.
ModelSize measureModel(mlir::ModuleOp module);

/// The matrix work of one token in a derived step and its layers, without recomputation.
TokenCost stepCost(mlir::func::FuncOp step);

} // namespace llmc
