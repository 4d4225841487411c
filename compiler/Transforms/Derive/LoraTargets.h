// Chooses the matmuls that LoRA adapts, as PEFT chooses modules and parameters.
#pragma once

#include "dialects/Transformer/Transformer.h"
#include "models/TensorNames.h"
#include "runtime/base/Status.h"

#include <set>

namespace llmc {

/// A matmul with a stored weight.
struct LoraTarget {
  mlir::Operation *matmul;
  transformer::WeightOp weight;
  llvm::StringRef path;                        ///< Such as "model.layers.{layer}.self_attn.q_proj".
  std::optional<models::ExpertMatrix> experts; ///< For a stack of them.
  /// An expert's gate and up matrices share a factor A. Unless they are named as one, it has the
  /// rank of both, as in PEFT.
  bool hasDoubleRank = false;
};

struct LoraTargets {
  std::vector<LoraTarget> matmuls;
  std::set<std::string> names; ///< As PEFT would list them.
};

/// Among the functions of training, or else those of serving. With no `names`, it takes the query
/// and value projections. Serving passes over a match that cannot be adapted.
Result<LoraTargets> findLoraTargets(mlir::func::FuncOp entry, llvm::ArrayRef<std::string> names);

} // namespace llmc
