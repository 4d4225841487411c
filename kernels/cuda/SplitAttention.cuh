// Attention for each token on its own, with its context split over many warps (Flash-Decoding).
//
// A block serves a few query heads of one KV head. The warps of all its splits deal the token's
// pages among themselves. A block merges its warps' results, and the last to finish merges the
// blocks'. Splits that the token's true length does not need leave at once.
//
// A short context costs only latency. Positions, seats and the block table come from the host, and
// a decoding token's earlier pages from earlier steps, so all are read before the dependency wait.
#pragma once

#include "kernels/cuda/PageReaders.cuh"

namespace llmc {

struct SplitAttentionShape {
  AttentionShape attention;
  int heads; ///< Query heads in a block.
  int warps;
  int unsplitPages; ///< A context of no more pages takes one block, and so no second merge.
};

template <typename T>
struct SplitAttentionArguments {
  AttentionOperands<T> operands;
  void *partials;     ///< [rows, blocks of heads, splits, heads] PartialAttention.
  unsigned *arrivals; ///< [rows, blocks of heads], zero before and after.
};

/// Four dimensions of a head, merged from partial results by log-sum-exp.
struct MergedQuad {
  RunningSoftmax softmax;
  float values[4] = {};

  template <int kHeadDim>
  LLMC_DEVICE void absorb(const PartialAttention<kHeadDim> &partial, int dim) {
    const RunningSoftmax other = {partial.peak, partial.total};
    const float4 loaded = *reinterpret_cast<const float4 *>(&partial.values[dim]);
    const float otherValues[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    const float factor = softmax.raise(other.peak), weight = fastExp2(other.peak - softmax.peak);
    softmax.total += other.total * weight;
#pragma unroll
    for (int index = 0; index < 4; ++index)
      values[index] = values[index] * factor + otherValues[index] * weight;
  }

  template <int kHeadDim>
  LLMC_DEVICE void save(PartialAttention<kHeadDim> &partial, int dim) const {
    storeVector(&partial.values[dim], pack<float>(values));
    if (dim == 0) {
      partial.peak = softmax.peak;
      partial.total = softmax.total;
    }
  }

  template <int kHeadDim, typename T>
  LLMC_DEVICE void finish(T *head, int dim) const {
    const float scale = __fdividef(1, softmax.total);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      if (kHeadDim % 4 == 0 || dim + index < kHeadDim)
        head[dim + index] = fromFloat<T>(values[index] * scale);
  }
};

/// Grid: rows, blocks of heads, splits.
template <template <AttentionShape, int, typename> class Reader, SplitAttentionShape kShape,
          typename T>
LLMC_DEVICE void splitAttention(const SplitAttentionArguments<T> &arguments) {
  constexpr AttentionShape kAttention = kShape.attention;
  constexpr int kHeadDim = kAttention.headDim, kHeads = kShape.heads, kWarps = kShape.warps;
  constexpr int kThreads = kWarps * kWarpSize, kBlocksPerGroup = ceilDiv(kAttention.group, kHeads);
  using Partial = PartialAttention<kHeadDim>;

  const AttentionOperands<T> &operands = arguments.operands;
  const int row = blockIdx.x, split = blockIdx.z;
  const int kvHead = blockIdx.y / kBlocksPerGroup,
            firstHead = blockIdx.y % kBlocksPerGroup * kHeads;
  const int heads = min(kHeads, kAttention.group - firstHead);
  const size_t headsStart = headOffset<kAttention>(row, kvHead, firstHead);
  T *output = operands.output + headsStart;
  releaseNextKernel();

  const int seat = operands.seats[row], last = operands.positions[row];
  const int first = firstSeenBy(last, operands.window);
  const int firstPage = first / kPageSize, lastPage = last / kPageSize;
  const int pageCount = lastPage - firstPage + 1;
  const int splits = pageCount <= kShape.unsplitPages
                         ? 1
                         : min(static_cast<int>(gridDim.z), ceilDiv(pageCount, kWarps));
  if (seat < 0 || split >= splits) {
    waitForEarlierKernels();
    if (split == 0)
#pragma unroll 1
      for (int index = threadIndex(); index < heads * kHeadDim; index += kThreads)
        output[index] = T{};
    return;
  }

  Reader<kAttention, kHeads, T> reader;
  const int *pages = operands.pagesOf(seat);
  const int stride = splits * kWarps;
  int index = firstPage + split * kWarps + uniformWarpIndex();
  int page = pages[min(index, lastPage)];
  const auto fetch = [&] {
    if (index > lastPage)
      return;
    const size_t offset = pageOffset<kAttention>(page, kvHead);
    const int start = index * kPageSize;
    reader.fetch({operands.keys + offset, operands.values + offset, max(first - start, 0),
                  min(last - start, kPageSize - 1)});
    page = pages[min(index + stride, lastPage)]; // Arrives with this page's keys.
  };
  const auto prefetch = [&](int wanted) {
    constexpr int kLine = kLineBytes / sizeof(T);
    const size_t offset = pageOffset<kAttention>(pages[wanted], kvHead);
#pragma unroll 1
    for (int at = laneIndex() * kLine; at < kPageSize * kHeadDim; at += kWarpSize * kLine) {
      prefetchLine(operands.keys + offset + at);
      prefetchLine(operands.values + offset + at);
    }
  };
  // This step writes the last page. A reader that serves prefill too loads nothing in fetch().
  const bool fetchesEarly = index < lastPage;
  if (pageCount <= kShape.unsplitPages || !fetchesEarly)
#pragma unroll 1
    for (int later = fetchesEarly ? index + stride : index; later <= lastPage; later += stride)
      prefetch(later);
  if (!fetchesEarly)
    waitForEarlierKernels();
  fetch();
  waitForEarlierKernels();
  reader.loadQuery(operands.query + headsStart, heads);
  // Fetching at the loop's end keeps ptxas from holding the values back until the keys are used.
#pragma unroll 1
  while (index <= lastPage) {
    reader.attend();
    index += stride;
    fetch();
  }
  __shared__ Partial byWarp[kWarps][kHeads];
  reader.save(byWarp[warpIndex()]);
  __syncthreads();

  const auto forEachQuad = [&](auto visit) {
    constexpr int kQuads = ceilDiv(kHeadDim, 4);
#pragma unroll 1
    for (int quad = threadIndex(); quad < heads * kQuads; quad += kThreads)
      visit(quad / kQuads, quad % kQuads * 4);
  };
  const size_t team = size_t(row) * gridDim.y + blockIdx.y;
  Partial *bySplit = static_cast<Partial *>(arguments.partials) + team * gridDim.z * kHeads;
  forEachQuad([&](int head, int dim) {
    MergedQuad merged;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      merged.absorb(byWarp[warp][head], dim);
    if (splits == 1)
      merged.finish<kHeadDim>(output + head * kHeadDim, dim);
    else
      merged.save(bySplit[split * kHeads + head], dim);
  });
  if (splits == 1 || !arrivesLast(arguments.arrivals + team, splits))
    return;

  forEachQuad([&](int head, int dim) {
    MergedQuad merged;
#pragma unroll 8
    for (int other = 0; other < splits; ++other)
      merged.absorb(bySplit[other * kHeads + head], dim);
    merged.finish<kHeadDim>(output + head * kHeadDim, dim);
  });
}

} // namespace llmc
