// The names and argument words of the prebuilt CPU kernels: all that the planner knows of them.
// The operands are described in kernels/problems/KernelLibrary.h.
//
// Artifacts call these by name, with scratch that they sized by the constants here. So all of it is
// frozen: a kernel that needs other words or more scratch gets a new name, beside the old one.
#pragma once

#include "kernels/abi/DataType.h"
#include "kernels/abi/Step.h"

#include <cstddef>
#include <cstring>

namespace llmc::cpu {

inline constexpr char kProductKernel[] = "cpu.product";
inline constexpr char kGroupedProductKernel[] = "cpu.grouped_product";
inline constexpr char kAttentionKernel[] = "cpu.attention";
inline constexpr char kSamplingKernel[] = "cpu.sampling";
inline constexpr char kRoutingKernel[] = "cpu.routing";
inline constexpr char kInterleaveKernel[] = "cpu.interleave";

using EpilogueFunction = void (*)(void *const *operands, int64_t row, int64_t firstPair,
                                  int64_t pairs, const float *sums);

/// Ends a product's words. The addresses of its operands follow.
struct EpilogueWords {
  enum Form : int64_t { kCall, kStore, kAddResidual };
  Form form;
  EpilogueFunction function; ///< For kCall. The other forms write f32.
  int64_t operandCount;
};

struct NormWords {
  enum Kind : int64_t { kNone, kRms, kLayer };
  Kind kind;
  const float *gain, *shift;
  double epsilon, gainOffset;
};

/// What `llmc tune` may choose. Zeros leave it to the kernel, which knows the instruction set.
struct ProductMethod {
  enum Kind : int64_t { kEither, kStreamed, kPacked };
  Kind kind = kEither;
  int64_t fetchBytes = 0; ///< Streamed: how far ahead each stream of weights is fetched.
  int64_t panelBytes = 0; ///< Packed: the most that a thread keeps in its second-level cache.
};
inline constexpr int64_t kMaxStreamedRows = 48;

struct ProductWords {
  const float *input;
  const void *weight;
  float *normalized; ///< Scratch under a norm: [rows, depth].
  int64_t rows, columns, depth;
  int64_t weightType; ///< A DataType.
  ProductMethod method;
  NormWords norm;
  EpilogueWords epilogue;
};

/// The i32s in which a grouped product sorts its slots.
constexpr int64_t slotOrderSize(int64_t slots, int64_t experts) { return slots + 2 * experts + 2; }

struct GroupedProductWords {
  const float *input;
  const void *weight;
  const int32_t *slotExperts;
  int32_t *order; ///< Scratch: [slotOrderSize(rows * chosen, experts)].
  int64_t rows, experts, chosen, columns, depth;
  int64_t slotsPerInput; ///< 1, or `chosen` if a token's slots share an input row.
  int64_t weightType;    ///< A DataType.
  EpilogueWords epilogue;
};

/// Queries that attend together, once for each KV head. A sequence's queries for one KV head are
/// numbered token by token, and within a token head by head.
struct QueryRun {
  int32_t firstRow; ///< The row of query 0.
  int32_t firstQuery, queries;
};
inline constexpr int64_t kTileQueries = 64; ///< The most in a run of several tokens.
inline constexpr int64_t kMaxPartials = 128;

/// For a step of `rows`, where a KV head has `group` query heads.
constexpr int64_t mostQueryRuns(int64_t rows, int64_t group) {
  return rows + ceilDiv(rows * group, kTileQueries);
}

struct AttentionWords {
  const float *query;
  const void *keys, *values;
  const int32_t *positions, *seats, *starts, *blockTable;
  float *output;
  QueryRun *runs;  ///< Scratch: [mostQueryRuns(rows, group)].
  float *partials; ///< Scratch: [kMaxPartials, group, headDim + 2].
  int64_t rows, sequences, pagesPerSeat, heads, kvHeads, headDim;
  int64_t cacheType; ///< A DataType.
  int64_t window;
  double scale, softCap;
};

inline constexpr int64_t kMaxSampledAtOnce = 16;

struct SamplingWords {
  float *logits;
  const SamplingSettings *settings;
  uint32_t *seenTokens;
  int32_t *lastTokens, *picked;
  Candidate *candidates;
  float *spare; ///< Scratch: [min(rows, kMaxSampledAtOnce), vocabulary].
  int64_t rows, vocabulary;
};

struct RoutingWords {
  const float *logits;
  float *weights;
  int32_t *chosenExperts;
  int64_t rows, experts, chosen, renormalize;
};

/// `output[column, row] = input[row, column]`, where an entry is a run of bytes.
struct InterleaveWords {
  const std::byte *input;
  std::byte *output;
  int64_t rows, columns, runBytes;
};

template <typename Words>
inline constexpr size_t kWordCount = sizeof(Words) / sizeof(uint64_t);

template <typename Words>
Words readWords(const uint64_t *words) {
  Words result;
  std::memcpy(&result, words, sizeof(result));
  return result;
}

} // namespace llmc::cpu
