// The dimensions that count tokens. They alone can be padded until they divide.
#pragma once

#include "dialects/Transformer/Transformer.h"

#include "llvm/ADT/SetVector.h"

namespace llmc {

class Vocabulary {
public:
  /// `forward` maps token ids to logits.
  explicit Vocabulary(mlir::func::FuncOp forward);

  /// Whether the weight's first dimension can be padded.
  bool canPad(transformer::WeightOp weight) const { return weights_.contains(weight); }
  /// The tables that the token ids look up, and the matrices of the head.
  llvm::SmallVector<transformer::WeightOp> matrices() const;

  /// Gives `weight` so many rows, with all that must match it. The logits' new columns are set so
  /// low that no softmax sees them.
  void pad(transformer::WeightOp weight, int64_t rows);

private:
  bool findLogits();
  void maskLogits(int64_t tokens);

  mlir::func::FuncOp forward_;
  /// The values that have the logits' columns, weights included. Empty if some other op needs them.
  llvm::SetVector<mlir::Value> logits_;
  llvm::SetVector<mlir::Operation *> weights_;
};

} // namespace llmc
