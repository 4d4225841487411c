// Which part of its stored tensors a rank loads for a weight.
#pragma once

#include "compiler/Analysis/Sharding.h"
#include "dialects/Exec/Exec.h"

namespace llmc {

struct WeightShares {
  /// `weight` is partitioned: its type is one rank's.
  explicit WeightShares(transformer::WeightOp weight);

  struct Expert {
    int64_t number; ///< In the model.
    int64_t owner;  ///< The place on `ownerAxes` of the ranks that have it.
  };
  /// The experts that ranks have as their number `local`.
  llvm::SmallVector<Expert> expertsAt(int64_t local) const;

  llvm::SmallVector<int64_t> modelShape;
  exec::ShareAttr rows, columns; ///< Of one matrix, from 0. Null for a side that is not cut.
  AxisSet ownerAxes = 0;

private:
  llvm::SmallVector<transformer::CutAttr> expertCuts_;
};

} // namespace llmc
