// A mixture of experts' product for many rows: one kernel sorts the slots by expert and cuts them
// into tiles, and the next multiplies each tile by its expert's matrix.
#pragma once

#include "kernels/cuda/BlockProduct.cuh"

namespace llmc {

/// A run of the sorted slots that share an expert.
struct SlotTile {
  int expert, first;
  int count; ///< 0 for a tile that is not needed.
};

struct SortSlotsShape {
  int experts, threads;
  int tileRows;
};

struct SortSlotsArguments {
  const int *experts; ///< [slots]
  int *sortedSlots;   ///< [slots]
  SlotTile *tiles;    ///< [tileCount]
  long long slots, tileCount;
};

/// A counting sort. The order within an expert varies, but no slot's sums depend on it.
/// Grid: one block.
template <SortSlotsShape kShape>
LLMC_DEVICE void sortSlots(const SortSlotsArguments &arguments) {
  constexpr int kThreads = kShape.threads;
  __shared__ int byExpert[kShape.experts]; // First its count, then its next free place.
  const int slots = static_cast<int>(arguments.slots);
  followEarlierKernels();

  for (int expert = threadIndex(); expert < kShape.experts; expert += kThreads)
    byExpert[expert] = 0;
  __syncthreads();
  for (int slot = threadIndex(); slot < slots; slot += kThreads)
    atomicAdd(&byExpert[arguments.experts[slot]], 1);
  __syncthreads();

  int slotsPlaced = 0, tilesPlaced = 0;
  for (int start = 0; start < kShape.experts; start += kThreads) {
    const int expert = start + threadIndex();
    const int count = expert < kShape.experts ? byExpert[expert] : 0;
    const PrefixSum<int> slotSum = blockPrefixSum<kThreads>(count);
    const PrefixSum<int> tileSum = blockPrefixSum<kThreads>(ceilDiv(count, kShape.tileRows));
    const int first = slotsPlaced + slotSum.before;
    if (expert < kShape.experts)
      byExpert[expert] = first;
    SlotTile *tile = arguments.tiles + tilesPlaced + tileSum.before;
#pragma unroll 1
    for (int done = 0; done < count; done += kShape.tileRows)
      *tile++ = {expert, first + done, min(count - done, kShape.tileRows)};
    slotsPlaced += slotSum.total;
    tilesPlaced += tileSum.total;
  }
  for (int tile = tilesPlaced + threadIndex(); tile < arguments.tileCount; tile += kThreads)
    arguments.tiles[tile] = {};
  __syncthreads();

  for (int slot = threadIndex(); slot < slots; slot += kThreads)
    arguments.sortedSlots[atomicAdd(&byExpert[arguments.experts[slot]], 1)] = slot;
}

struct GroupedProductShape {
  int columns, depth, slotsPerInput;
  int stages;      ///< Of the pipeline through shared memory.
  bool transposed; ///< Whether a matrix is [depth, columns].
};

template <typename T, typename Weight, typename Epilogue>
struct GroupedProductArguments {
  const T *input;
  const Weight *weight;
  const int *sortedSlots;
  const SlotTile *tiles;
  Epilogue epilogue;
};

/// Grid: tiles, blocks of columns. Neighbours in the grid thus share their weights through L2.
template <GroupedProductShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void groupedProduct(const GroupedProductArguments<T, T, Epilogue> &arguments) {
  using Stage = ProductStage<T, false, kShape.transposed>;
  constexpr int kThreads = kProductThreads, kStages = kShape.stages, kDepth = kStageDepth<T>;
  followEarlierKernels();
  const SlotTile tile = arguments.tiles[blockIdx.x];
  if (tile.count == 0)
    return;

  const int *slots = arguments.sortedSlots + tile.first;
  const int firstColumn = blockIdx.y * kGroupedTile;
  const T *matrix = arguments.weight + size_t(tile.expert) * kShape.columns * kShape.depth;

  using Inputs = typename Stage::Left;
  using Weights = typename Stage::Right;
  int inputRows[kCopyPasses];
#pragma unroll
  for (int pass = 0; pass < kCopyPasses; ++pass)
    inputRows[pass] = slots[min(Inputs::copiedRow(pass), tile.count - 1)] / kShape.slotsPerInput;
  const auto fetch = [&](Stage &stage, int step) {
    const int k = step * kDepth;
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      stage.left.template copy<kShape.depth>(pass, arguments.input, inputRows[pass], k,
                                             Inputs::copiedRow(pass) < tile.count);
      if constexpr (kShape.transposed) {
        const int row = k + Weights::copiedRow(pass);
        stage.right.template copy<kShape.columns>(pass, matrix, min(row, kShape.depth - 1),
                                                  firstColumn, row < kShape.depth);
      } else {
        int column = firstColumn + Weights::copiedRow(pass);
        if constexpr (kShape.columns % kGroupedTile != 0)
          column = min(column, kShape.columns - 1);
        stage.right.template copy<kShape.depth>(pass, matrix, column, k, true);
      }
    }
  };
  WarpSums sums;
  sums.addStages<Stage, kStages>(ceilDiv(kShape.depth, kDepth), tile.count, fetch);

  // Through shared memory, so that the epilogue is compiled once and its stores are contiguous.
  using Results = float2[kGroupedTile][kGroupedTile / 2 + 4];
  static_assert(sizeof(Results) <= kStages * sizeof(Stage));
  Results &results = dynamicShared<Results>();
  awaitCopies();
#pragma unroll
  for (int m = 0; m < 4; ++m)
#pragma unroll
    for (int n = 0; n < 4; ++n)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        results[sums.rowOf(m, half)][sums.columnOf(n) / 2] = {sums.tiles[m][n][2 * half],
                                                              sums.tiles[m][n][2 * half + 1]};
  __syncthreads();

  constexpr int kPairs = kGroupedTile / 2;
  const int pair = threadIndex() % kPairs, column = firstColumn + 2 * pair;
  if (column >= kShape.columns)
    return;
#pragma unroll 1
  for (int row = threadIndex() / kPairs; row < tile.count; row += kThreads / kPairs) {
    const float2 result = results[row][pair];
    arguments.epilogue(slots[row], column / 2, result.x,
                       column + 1 < kShape.columns ? result.y : 0);
  }
}

} // namespace llmc
