// The names and arguments of the prebuilt CPU kernels: all that the planner knows of them.
// The operands are described in kernels/problems/KernelLibrary.h.
//
// No file holds any of this: the runtime plans its calls when it loads an artifact.
#pragma once

#include "kernels/abi/DataType.h"
#include "kernels/abi/Step.h"
#include "kernels/shared/DeltaRule.h"

#include <cstddef>
#include <cstring>

namespace llmc::cpu {

inline constexpr char kMatmulKernel[] = "cpu.matmul";
inline constexpr char kGroupedMatmulKernel[] = "cpu.grouped_matmul";
inline constexpr char kAttentionKernel[] = "cpu.attention";
inline constexpr char kDeltaRuleKernel[] = "cpu.delta_rule";
inline constexpr char kSamplingKernel[] = "cpu.sampling";
inline constexpr char kRoutingKernel[] = "cpu.routing";
inline constexpr char kInterleaveKernel[] = "cpu.interleave";

using EpilogueFunction = void (*)(void *const *operands, int64_t row, int64_t firstPair,
                                  int64_t pairs, const float *sums);

/// Ends a matmul's arguments. The addresses of its operands follow.
struct EpilogueArguments {
  enum Form : int64_t { kCall, kStore, kAddResidual };
  Form form;
  EpilogueFunction function; ///< For kCall. The other forms write f32.
  int64_t operandCount;
};

struct NormArguments {
  enum Kind : int64_t { kNone, kRms, kLayer };
  Kind kind;
  const float *gain, *shift;
  double epsilon, gainOffset;
};

/// A Grouping, which has 0 columns unless the weight lies in strips.
struct GroupingArguments {
  int64_t columns, subColumns, scaleType, offsets;
  int64_t roundsInput, needsWideInput;
};

struct MatmulArguments {
  const float *input;
  const void *weight;
  float *normalized; ///< Scratch under a norm: [rows, K].
  int64_t rows, columns, sizeK;
  int64_t weightType; ///< A DataType.
  GroupingArguments grouping;
  NormArguments norm;
  EpilogueArguments epilogue;
};

/// The i32s in which a grouped matmul sorts its assignments.
constexpr int64_t assignmentOrderSize(int64_t assignments, int64_t experts) {
  return assignments + 2 * experts + 2;
}

struct GroupedMatmulArguments {
  const float *input;
  const void *weight;
  const int32_t *assignmentExperts;
  int32_t *order; ///< Scratch: [assignmentOrderSize(rows * chosen, experts)].
  int64_t rows, experts, chosen, columns, sizeK;
  int64_t assignmentsPerInput; ///< 1, or `chosen` if a token's assignments share an input row.
  int64_t weightType;          ///< A DataType.
  GroupingArguments grouping;
  EpilogueArguments epilogue;
};

/// Queries that attend together, once for each KV head. A sequence's queries for one KV head are
/// numbered token by token, and within a token head by head.
struct QueryRun {
  int32_t firstRow; ///< The row of query 0.
  int32_t firstQuery, queries;
};
inline constexpr int64_t kTileQueries = 64; ///< The most in a run of several tokens.

/// How many results of a query for a part of its context can wait to be merged.
constexpr int64_t mostPartials(int64_t rows, int64_t group) {
  return 128 * group * (rows < 4 ? rows : 4);
}

/// For a step of `rows`, where a KV head has `group` query heads.
constexpr int64_t mostQueryRuns(int64_t rows, int64_t group) {
  return rows + ceilDiv(rows * group, kTileQueries);
}

/// Replaces one query's scaled scores for `keys` consecutive keys. A backward pass gets the slopes.
using ScoreFunction = void (*)(float *scores, float *slopes, int32_t keys, float query,
                               float firstKey, float head);

/// Each may be null.
struct ScoreArguments {
  const float *sinks, *headValues;
  ScoreFunction function;

  void apply(float *scores, float *slopes, int64_t keys, int64_t query, int64_t firstKey,
             int64_t head) const {
    function(scores, slopes, static_cast<int32_t>(keys), static_cast<float>(query),
             static_cast<float>(firstKey), headValues ? headValues[head] : 0);
  }
};

struct AttentionArguments {
  const float *query;
  const void *keys, *values;
  const int32_t *positions, *batchSlots, *starts, *blockTable;
  float *output;
  QueryRun *runs;  ///< Scratch: [mostQueryRuns(rows, group)].
  float *partials; ///< Scratch: [mostPartials(rows, group), headDim + 2].
  int64_t rows, sequences, pagesPerBatchSlot, heads, kvHeads, headDim;
  int64_t cacheType; ///< A DataType.
  int64_t window;
  double scale, softCap;
  ScoreArguments scores;
  int64_t picked;
};

inline constexpr delta::Tiling kDeltaTiling = {.strip = 128, .padding = 16};

struct DeltaRuleArguments {
  delta::Arrays inputs;
  const int32_t *starts;
  float *state; ///< Null for whole sequences, like the next two.
  const int32_t *previousPages, *nextPages;
  float *output;
  int64_t rows, sequences;
  delta::Shape shape;
};

inline constexpr int64_t kMaxSampledAtOnce = 16;

struct SamplingArguments {
  float *logits;
  const SamplingSettings *settings;
  uint32_t *seenTokens;
  int32_t *lastTokens, *picked;
  Candidate *candidates;
  float *spare; ///< Scratch: [min(rows, kMaxSampledAtOnce), vocabulary].
  int64_t rows, vocabulary;
};

struct RoutingArguments {
  const float *logits;
  float *weights;
  int32_t *chosenExperts;
  int64_t rows, experts, chosen, renormalize;
};

/// `output[column, row] = input[row, column]`, where an entry is a run of bytes.
struct InterleaveArguments {
  const std::byte *input;
  std::byte *output;
  int64_t rows, columns, runBytes;
};

template <typename Arguments>
inline constexpr size_t kArgumentCount = sizeof(Arguments) / sizeof(uint64_t);

template <typename Arguments>
Arguments readArguments(const uint64_t *arguments) {
  Arguments result;
  std::memcpy(&result, arguments, sizeof(result));
  return result;
}

} // namespace llmc::cpu
