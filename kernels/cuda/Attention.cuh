// What the attention kernels share: the shape, the operands, and how scores are scaled.
#pragma once

#include "kernels/abi/Step.h"
#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"
#include "kernels/cuda/Softmax.cuh"

namespace llmc {

/// Where queries, keys and values start in the rows of an array that they share.
struct HeadColumns {
  int rowWidth = 0; ///< 0 when each has its own array.
  int query = 0, key = 0, value = 0;
};

/// What a cache holds, if not the activations' type.
enum class CacheCodes { None, Int8, Fp8 };

struct AttentionShape {
  int kvHeads;
  int group; ///< Query heads for each KV head.
  int headDim;
  float scale, softCap;
  bool sinks = false, headValues = false, rescored = false; ///< As in ScoreOptions.
  HeadColumns inputs = {}, gradients = {};                  ///< For packed sequences.
  CacheCodes codes = CacheCodes::None;
  float dropout = 0; ///< For packed sequences.

  constexpr bool hasCodes() const { return codes != CacheCodes::None; }
  constexpr bool hasScoreOperands() const { return sinks || headValues || dropout > 0; }
};

/// Defined by a kernel's own source, if its scores have a function.
__device__ void rescore(void *const *operands, float score, float query, float key, float head);

/// A score as a power of 2, and its slope by the scaled matmul.
struct Score {
  float exponent, slope;
};

/// The positions of a score's query and key, and the query's head among all.
struct ScorePlace {
  int query, key, head;
};

/// A query's matmul with a key, scaled and capped, as a power of 2.
template <AttentionShape kShape, typename T>
LLMC_DEVICE float toExponent(float matmul) {
  if constexpr (kShape.softCap == 0)
    return matmul * (kShape.scale * kLog2E);
  else
    return tanhFor<T>(matmul * (kShape.scale / kShape.softCap)) * (kShape.softCap * kLog2E);
}

struct ScoreOperands {
  const float *sinks, *headValues;

  /// What a head's softmax starts from. A sink is a key that has no value.
  template <AttentionShape kShape>
  LLMC_DEVICE RunningSoftmax start(int head) const {
    if constexpr (kShape.sinks)
      return {sinks[head] * kLog2E, 1};
    else
      return {};
  }

  /// What is not used of `place` and of the result costs nothing.
  template <AttentionShape kShape, typename T>
  LLMC_DEVICE Score score(float matmul, ScorePlace place) const {
    Score score{0, 1};
    if constexpr (kShape.rescored) {
      void *const results[] = {&score.exponent, &score.slope};
      rescore(results, matmul * kShape.scale, place.query, place.key,
              kShape.headValues ? headValues[place.head] : 0);
      score.exponent *= kLog2E;
      // The slope at a hidden key may be anything.
      score.slope = score.exponent < -1e30F ? 0 : score.slope;
    } else {
      score.exponent = toExponent<kShape, T>(matmul);
      if constexpr (kShape.softCap != 0) {
        const float tangent = score.exponent * (kLn2 / kShape.softCap);
        score.slope = 1 - tangent * tangent;
      }
    }
    return score;
  }
};

/// The operands of an AttentionProblem, and the sizes that need no recompiling.
template <typename T>
struct AttentionOperands {
  const T *query, *keys, *values;
  const int *positions, *batchSlots, *starts, *blockTable;
  T *output;
  ScoreOperands scoreOperands;
  long long pagesPerBatchSlot;
  long long window; ///< The largest int when there is none.

  LLMC_DEVICE ScoreOperands scores() const { return scoreOperands; }

  LLMC_DEVICE const int *pagesOf(int batchSlot) const {
    return blockTable + batchSlot * pagesPerBatchSlot;
  }
};

LLMC_DEVICE int firstSeenBy(int position, long long window) {
  return max(position - static_cast<int>(window) + 1, 0);
}

/// The size of a page of one KV head. Codes and their scales are counted in units of T too.
template <AttentionShape kShape, typename T>
inline constexpr int kPageElements =
    kShape.hasCodes() ? kPageSize * (kShape.headDim + sizeof(bf16)) / sizeof(T)
                      : kPageSize * kShape.headDim;

/// Where it starts, in the keys or the values.
template <AttentionShape kShape, typename T>
LLMC_DEVICE size_t pageOffset(int page, int kvHead) {
  return (size_t(page) * kShape.kvHeads + kvHead) * kPageElements<kShape, T>;
}

/// Where a query head starts, in the query or the output.
template <AttentionShape kShape>
LLMC_DEVICE size_t headOffset(int row, int kvHead, int headInGroup) {
  return ((size_t(row) * kShape.kvHeads + kvHead) * kShape.group + headInGroup) * kShape.headDim;
}

} // namespace llmc
