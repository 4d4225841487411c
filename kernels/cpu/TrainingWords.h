// The names and argument words of the prebuilt CPU kernels that only training uses.
// The operands are described in kernels/problems/TrainingKernelLibrary.h. Frozen, as Words.h is.
#pragma once

#include "kernels/abi/Training.h"
#include "kernels/cpu/Words.h"

namespace llmc::cpu {

inline constexpr char kTransposedProductKernel[] = "cpu.transposed_product";
/// Takes GroupedProductWords.
inline constexpr char kGroupedTransposedProductKernel[] = "cpu.grouped_transposed_product";
inline constexpr char kOuterProductKernel[] = "cpu.outer_product";
inline constexpr char kGroupedOuterProductKernel[] = "cpu.grouped_outer_product";
inline constexpr char kColumnSumKernel[] = "cpu.column_sum";
inline constexpr char kScatterKernel[] = "cpu.scatter";
inline constexpr char kPackedAttentionKernel[] = "cpu.packed_attention";
inline constexpr char kAttentionGradientKernel[] = "cpu.attention_gradient";
inline constexpr char kHeadLossKernel[] = "cpu.head_loss";
inline constexpr char kSquareSumKernel[] = "cpu.square_sum";
inline constexpr char kAdamWKernel[] = "cpu.adamw";

struct TransposedProductWords {
  const float *input;
  const void *weight;
  int64_t rows, columns, depth;
  int64_t weightType; ///< A DataType.
  EpilogueWords epilogue;
};

struct OuterProductWords {
  const float *gradient, *input;
  float *output;
  int64_t rows, columns, depth, accumulate;
};

struct GroupedOuterProductWords {
  const float *gradient, *input;
  const int32_t *slotExperts;
  float *output;
  int32_t *order; ///< Scratch: [slotOrderSize(rows * chosen, experts)].
  int64_t rows, experts, chosen, columns, depth;
  int64_t slotsPerInput; ///< 1, or `chosen` if a token's slots share an input row.
  int64_t accumulate;
};

struct ColumnSumWords {
  const void *input;
  float *output;
  int64_t rows, width;
  int64_t inputType; ///< A DataType.
  int64_t accumulate;
};

struct ScatterWords {
  const float *gradient;
  const int32_t *ids;
  float *output;
  int64_t rows, tableRows, width, accumulate;
};

struct PackedAttentionShape {
  int64_t rows, sequences, heads, kvHeads, headDim, window;
  double scale, softCap;
};

struct PackedAttentionWords {
  const float *query, *key, *value;
  const int32_t *positions, *starts;
  float *output, *logSumExp;
  QueryRun *runs; ///< Scratch: [mostQueryRuns(rows, group)].
  PackedAttentionShape shape;
};

/// The most threads that share the keys of one sequence and KV head.
inline constexpr int64_t kMaxKeyShares = 4;

struct AttentionGradientWords {
  const float *query, *key, *value;
  const int32_t *positions, *starts;
  const float *output, *logSumExp, *outputGradient;
  float *queryGradient, *keyGradient, *valueGradient;
  float *partials; ///< Scratch: [kMaxKeyShares - 1, rows, heads, headDim].
  PackedAttentionShape shape;
};

inline constexpr int64_t kMaxLossChunkRows = 512;

struct HeadLossWords {
  const float *input;
  const void *weight;
  const int32_t *targets;
  const float *lossWeights;
  float *logprobs;
  float *inputGradient, *weightGradient; ///< Null if not wanted.
  int32_t *scoredRows;                   ///< Scratch: [rows].
  float *logits;                         ///< Scratch: [chunkRows, vocabulary].
  float *chunk;                          ///< Scratch: [chunkRows, depth].
  int64_t rows, chunkRows, vocabulary, depth, accumulate;
  int64_t weightType; ///< A DataType.
  double softCap;
};

inline constexpr int64_t kMaxSquareSumParts = 256;

struct SquareSumWords {
  const float *gradient;
  OptimizerSettings *settings;
  double *partials; ///< Scratch: [kMaxSquareSumParts].
  int64_t elements, copies;
};

struct AdamWWords {
  void *weight;
  float *master, *gradient, *firstMoment, *secondMoment;
  const OptimizerSettings *settings;
  int64_t elements;
  int64_t weightType; ///< A DataType: F32 or BF16.
};

} // namespace llmc::cpu
