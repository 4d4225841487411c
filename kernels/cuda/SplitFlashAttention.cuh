// Attention for a few tokens of a sequence: flash attention, with the context split over blocks.
//
// All the tokens' queries for a KV head share each tile of keys, so the step reads the cache once,
// as a step of one token does. The splits' results are as many times larger as there are tokens,
// which is too much for the last block to merge alone. So a second kernel shares that work out.
#pragma once

#include "kernels/cuda/ContextSplits.cuh"
#include "kernels/cuda/FlashAttention.cuh"

namespace llmc {

template <typename T>
struct SplitFlashArguments {
  AttentionOperands<T> operands;
  StepExtent step;
  void *partials; ///< [parts of a head, KV heads, budget, queries of a run] PartialAttention.
};

/// What both kernels know of a block's split.
template <FlashAttentionShape kShape, SplitRule kRule, typename T>
struct RunSplit {
  static constexpr int kQueries = FlashTiles<kShape, T>::kQueries;
  static_assert(kRule.queriesPerRun == kQueries && kRule.queriesPerToken == kShape.attention.group);
  using Partial = PartialAttention<kShape.valueDim>;

  QueryRun<kShape.attention> run;
  int firstToken, batchSlot;
  Partial *partials; ///< Those of the run's first split, or null if there is nothing to merge.

  LLMC_DEVICE RunSplit(const SplitFlashArguments<T> &arguments, const ContextSplit &split) {
    const int first = split.run * kQueries;
    run = {static_cast<int>(blockIdx.x), split.firstRow, split.tokens, first,
           min(split.tokens * kRule.queriesPerToken - first, kQueries)};
    firstToken = tokenOf<kRule>(arguments.operands, split.firstRow);
    batchSlot = arguments.operands.batchSlots[firstToken];
    const size_t slot =
        (blockIdx.z * kShape.attention.kvHeads + blockIdx.x) * arguments.step.budget +
        split.firstSlot;
    partials = split.count > 1 && batchSlot >= 0
                   ? static_cast<Partial *>(arguments.partials) + slot * kQueries
                   : nullptr;
  }
};

/// Grid: KV heads, splits, parts of a head.
template <FlashAttentionShape kShape, SplitRule kRule, typename T>
LLMC_DEVICE void splitFlashAttention(const SplitFlashArguments<T> &arguments) {
  const AttentionOperands<T> &operands = arguments.operands;
  forEachSplit<kRule>(operands, arguments.step, [&](const ContextSplit &split) {
    const RunSplit<kShape, kRule, T> own(arguments, split);
    const int origin = operands.positions[own.firstToken];
    waitForEarlierKernels();
    FlashWarp<kShape, T> warp;
    // Codes are not copied in the background, so nothing else would hide their latency.
    if (own.batchSlot >= 0)
      attendToKeys<kShape.attention.hasCodes()>(
          warp, operands,
          PagedLayout<kShape.attention, T>{operands.pagesOf(own.batchSlot), own.run.kvHead},
          own.run, origin, {split.index, split.count});
    if (own.partials)
      warp.save(own.run.count, own.partials + split.index * own.kQueries);
    else
      warp.finish(own.run.count,
                  [&](int query) { return operands.output + own.run.offsetOf(query); });
  });
}

/// On the same grid. Each of a run's blocks merges a part of its results over all the splits.
template <FlashAttentionShape kShape, SplitRule kRule, typename T>
LLMC_DEVICE void mergeSplits(const SplitFlashArguments<T> &arguments) {
  constexpr int kQuads = kShape.valueDim / 4;
  forEachSplit<kRule>(arguments.operands, arguments.step, [&](const ContextSplit &split) {
    const RunSplit<kShape, kRule, T> own(arguments, split);
    if (!own.partials)
      return;
    const int quads = own.run.count * kQuads, share = ceilDiv(quads, split.count);
    waitForEarlierKernels();
#pragma unroll 1
    for (int quad = split.index * share + threadIndex();
         quad < min((split.index + 1) * share, quads); quad += kRule.warps * kWarpSize) {
      const int query = quad / kQuads, dim = quad % kQuads * 4;
      MergedQuad sum;
#pragma unroll 8
      for (int index = 0; index < split.count; ++index)
        sum.absorb(own.partials[index * own.kQueries + query], dim);
      sum.finish<kShape.valueDim>(arguments.operands.output + own.run.offsetOf(query) +
                                      FlashWarp<kShape, T>::firstDim(),
                                  dim);
    }
  });
}

} // namespace llmc
