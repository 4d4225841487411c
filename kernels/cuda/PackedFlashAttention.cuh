// Flash attention's forward pass in a train step, where keys and values are in no cache.
#pragma once

#include "kernels/cuda/FlashAttention.cuh"
#include "kernels/cuda/PackedAttention.cuh"

namespace llmc {

/// PagedLayout's counterpart for [rows, kvHeads, headDim].
template <AttentionShape kShape>
struct PackedLayout {
  static constexpr int kKeyStride = HeadRun<kShape, 1>::strideOf(kShape.inputs.rowWidth);
  int firstRow, kvHead;

  LLMC_DEVICE int locate(int position) const { return firstRow + position; }
  LLMC_DEVICE size_t offsetOf(int row, int) const {
    // In Vectors. Counted in elements, it makes ptxas spill at head size 128.
    return (size_t(row) * (kKeyStride / 8) + kvHead * (kShape.headDim / 8)) * 8;
  }
};

/// Grid: KV heads, runs of queries, parts of a head.
template <FlashAttentionShape kShape, typename T>
LLMC_DEVICE void packedFlashAttention(
    const PackedAttentionArguments<T, kShape.attention.hasScoreOperands()> &given) {
  using Tiles = FlashTiles<kShape, T>;
  using Layout = PackedLayout<kShape.attention>;
  const auto arguments = given.template atColumns<kShape.attention>();
  followEarlierKernels();
  // Backwards, so that the runs with the most keys start first.
  const auto run =
      QueryRun<kShape.attention>::find(arguments.starts, arguments.sequences, arguments.rows,
                                       Tiles::kQueries, gridDim.y - 1 - blockIdx.y, blockIdx.x);
  if (run.count <= 0)
    return;

  FlashWarp<kShape, T> warp;
  if (run.firstRow < arguments.firstPaddingRow())
    attendToKeys(warp, arguments, Layout{run.firstRow, run.kvHead}, run, 0);
  warp.finish(run.count, [&](int query) { return arguments.output + run.offsetOf(query); });
  warp.storeLogSumExps(run.count,
                       [&](int query) { return arguments.logSumExp + run.indexOf(query); });
}

} // namespace llmc
