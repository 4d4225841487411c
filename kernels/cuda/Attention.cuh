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

struct AttentionShape {
  int kvHeads;
  int group; ///< Query heads for each KV head.
  int headDim;
  float scale, softCap;
  HeadColumns inputs = {}, gradients = {}; ///< For packed sequences.
};

/// The operands of an AttentionProblem, and the sizes that need no recompiling.
template <typename T>
struct AttentionOperands {
  const T *query, *keys, *values;
  const int *positions, *batchSlots, *starts, *blockTable;
  T *output;
  long long pagesPerBatchSlot;
  long long window; ///< The largest int when there is none.

  LLMC_DEVICE const int *pagesOf(int batchSlot) const {
    return blockTable + batchSlot * pagesPerBatchSlot;
  }
};

LLMC_DEVICE int firstSeenBy(int position, long long window) {
  return max(position - static_cast<int>(window) + 1, 0);
}

/// Where a page of one KV head starts, in the keys or the values.
template <AttentionShape kShape>
LLMC_DEVICE size_t pageOffset(int page, int kvHead) {
  return (size_t(page) * kShape.kvHeads + kvHead) * (kPageSize * kShape.headDim);
}

/// Where a query head starts, in the query or the output.
template <AttentionShape kShape>
LLMC_DEVICE size_t headOffset(int row, int kvHead, int headInGroup) {
  return ((size_t(row) * kShape.kvHeads + kvHead) * kShape.group + headInGroup) * kShape.headDim;
}

/// A query's matmul with a key, scaled and capped, as a power of 2.
template <AttentionShape kShape, typename T>
LLMC_DEVICE float toExponent(float matmul) {
  if constexpr (kShape.softCap == 0)
    return matmul * (kShape.scale * kLog2E);
  else
    return tanhFor<T>(matmul * (kShape.scale / kShape.softCap)) * (kShape.softCap * kLog2E);
}

} // namespace llmc
