// What the kernels of attention over packed sequences share.
//
// With weights P = softmax(S), the backward pass needs dS = P * (dP - delta), where dP is the
// output's gradient times a value and delta is that gradient times the output. P comes back from
// the scores and the log-sum-exp. Dropout multiplies dP, and the P that weighs the values, by its
// factors.
#pragma once

#include "kernels/abi/Random.h"
#include "kernels/cuda/Attention.cuh"

namespace llmc {

/// What the backward pass needs of a query's whole softmax. The size of an asynchronous copy.
struct alignas(16) QuerySummary {
  float logTotal; ///< In base 2.
  float delta;
  unsigned stream; ///< Of its dropout.
  float unused;
};

/// Absent where they are not read: with arguments of over 128 bytes, the backward pass spills.
template <bool kPresent>
struct OptionalScoreOperands {
  LLMC_DEVICE ScoreOperands scores() const { return {}; }
  template <AttentionShape kShape>
  LLMC_DEVICE unsigned streamOf(size_t) const {
    return 0;
  }
};
template <>
struct OptionalScoreOperands<true> {
  ScoreOperands operands;
  const float *seeds;
  LLMC_DEVICE ScoreOperands scores() const { return operands; }
  /// Of the dropout of query number row * heads + head. Without dropout, the constant 0.
  template <AttentionShape kShape>
  LLMC_DEVICE unsigned streamOf(size_t query) const {
    return kShape.dropout > 0 ? dropoutStream(seeds[query]) : 0;
  }
};

template <AttentionShape kShape>
LLMC_DEVICE float keptShare(unsigned stream, int key) {
  return kShape.dropout > 0 ? dropoutFactor(stream, key, kShape.dropout) : 1;
}

/// The operands of a PackedAttentionProblem, and the sizes that need no recompiling.
template <typename T, bool kHasScoreOperands>
struct PackedAttentionArguments : OptionalScoreOperands<kHasScoreOperands> {
  const T *query, *keys, *values;
  const int *positions, *starts;
  T *output;
  float *logSumExp;
  const T *outputGradient;
  T *queryGradient, *keyGradient, *valueGradient;
  QuerySummary *summaries; ///< [rows, heads], written with the queries' gradient.
  float *parts;            ///< [parts, keys or values, rows, kvHeads, headDim] of their gradients.
  long long rows, sequences;
  long long window; ///< The largest int when there is none.

  LLMC_DEVICE int firstPaddingRow() const { return starts[sequences]; }

  /// With each pointer at its own first column.
  template <AttentionShape kShape>
  LLMC_DEVICE PackedAttentionArguments atColumns() const {
    PackedAttentionArguments moved = *this;
    moved.query += kShape.inputs.query;
    moved.keys += kShape.inputs.key;
    moved.values += kShape.inputs.value;
    moved.queryGradient += kShape.gradients.query;
    moved.keyGradient += kShape.gradients.key;
    moved.valueGradient += kShape.gradients.value;
    return moved;
  }
};

} // namespace llmc
