// The names and arguments of the prebuilt CPU kernels that only training uses.
// The operands are described in kernels/problems/TrainingKernelLibrary.h.
#pragma once

#include "kernels/abi/Training.h"
#include "kernels/cpu/Arguments.h"

namespace llmc::cpu {

inline constexpr char kTransposedMatmulKernel[] = "cpu.transposed_matmul";
/// Takes GroupedMatmulArguments.
inline constexpr char kGroupedTransposedMatmulKernel[] = "cpu.grouped_transposed_matmul";
inline constexpr char kOuterProductKernel[] = "cpu.outer_product";
inline constexpr char kGroupedOuterProductKernel[] = "cpu.grouped_outer_product";
inline constexpr char kColumnSumKernel[] = "cpu.column_sum";
inline constexpr char kScatterKernel[] = "cpu.scatter";
inline constexpr char kPackedAttentionKernel[] = "cpu.packed_attention";
inline constexpr char kAttentionGradientKernel[] = "cpu.attention_gradient";
inline constexpr char kDeltaRuleGradientKernel[] = "cpu.delta_rule_gradient";
inline constexpr char kHeadLossKernel[] = "cpu.head_loss";
inline constexpr char kSquareSumKernel[] = "cpu.square_sum";
inline constexpr char kAdamWKernel[] = "cpu.adamw";

struct TransposedMatmulArguments {
  const float *input;
  const void *weight;
  int64_t rows, columns, sizeK;
  int64_t weightType; ///< A DataType.
  EpilogueArguments epilogue;
};

struct OuterProductArguments {
  const float *gradient, *input;
  float *output;
  int64_t rows, columns, sizeK, accumulate;
};

struct GroupedOuterProductArguments {
  const float *gradient, *input;
  const int32_t *assignmentExperts;
  float *output;
  int32_t *order; ///< Scratch: [assignmentOrderSize(rows * chosen, experts)].
  int64_t rows, experts, chosen, columns, sizeK;
  int64_t assignmentsPerInput; ///< 1, or `chosen` if a token's assignments share an input row.
  int64_t accumulate;
};

struct ColumnSumArguments {
  const void *input;
  float *output;
  int64_t rows, width;
  int64_t inputType; ///< A DataType.
  int64_t accumulate;
};

struct ScatterArguments {
  const float *gradient;
  const int32_t *ids;
  float *output;
  int64_t rows, tableRows, width, accumulate;
};

struct PackedAttentionShape {
  int64_t rows, sequences, heads, kvHeads, headDim, window;
  double scale, softCap;
  ScoreArguments scores;
  const float *seeds; ///< Null without dropout.
  double dropout;
};

struct PackedAttentionArguments {
  const float *query, *key, *value;
  const int32_t *positions, *starts;
  float *output, *logSumExp;
  QueryRun *runs; ///< Scratch: [mostQueryRuns(rows, group)].
  PackedAttentionShape shape;
};

/// The most threads that share the keys of one sequence and KV head.
inline constexpr int64_t kMaxKeyShares = 4;

struct AttentionGradientArguments {
  const float *query, *key, *value;
  const int32_t *positions, *starts;
  const float *output, *logSumExp, *outputGradient;
  float *queryGradient, *keyGradient, *valueGradient;
  float *partials; ///< Scratch: [kMaxKeyShares - 1, rows, heads, headDim].
  PackedAttentionShape shape;
};

struct DeltaRuleGradientArguments {
  delta::Arrays inputs;
  const int32_t *starts;
  float *outputGradient;
  delta::Arrays gradients;
  float *states; ///< Scratch: [heads, chunksBefore(rows, sequences), keyDim, strip].
  int64_t rows, sequences;
  delta::Shape shape;
};

inline constexpr int64_t kMaxLossChunkRows = 512;

struct HeadLossArguments {
  const float *input;
  const void *weight;
  const int32_t *targets;
  const float *lossWeights;
  float *logprobs;
  float *inputGradient, *weightGradient; ///< Null if not wanted.
  int32_t *scoredRows;                   ///< Scratch: [rows].
  float *logits;                         ///< Scratch: [chunkRows, vocabulary].
  float *chunk;                          ///< Scratch: [chunkRows, K].
  int64_t rows, chunkRows, vocabulary, sizeK, accumulate;
  int64_t weightType; ///< A DataType.
  double softCap;
};

inline constexpr int64_t kMaxSquareSumParts = 256;

struct SquareSumArguments {
  const float *gradient;
  OptimizerSettings *settings;
  double *partials; ///< Scratch: [kMaxSquareSumParts].
  int64_t elements, copies;
};

struct AdamWArguments {
  void *weight;
  float *master, *gradient, *firstMoment, *secondMoment;
  const OptimizerSettings *settings;
  int64_t elements;
  int64_t weightType; ///< A DataType: F32 or BF16.
};

} // namespace llmc::cpu
