// Attention for each token on its own, with its context split over many warps (Flash-Decoding).
//
// A block serves a few query heads of one KV head. The warps of all a token's splits deal its pages
// among themselves. A block merges its warps' results, and the last of a token's blocks to finish
// merges theirs.
//
// A short context costs only latency. Positions, batch slots and the block table come from the
// host, and in a decode step a token's earlier pages come from earlier steps, so all are read
// before the dependency wait. Any other step may write a page that two of its sequences share.
#pragma once

#include "kernels/cuda/ContextSplits.cuh"
#include "kernels/cuda/PageReaders.cuh"

namespace llmc {

struct SplitAttentionShape {
  AttentionShape attention;
  int heads; ///< Query heads in a block.
  SplitRule rule;
};

/// One block merges up to this many splits. More are merged in teams, and then the teams' results
/// are, which costs a second trip through memory.
inline constexpr int kMostMergedAtOnce = 36, kTeamSize = 16;

template <typename T>
struct SplitAttentionArguments {
  AttentionOperands<T> operands;
  StepExtent step;
  void *partials;     ///< [blocks of heads, of splits or of teams, budget, heads] PartialAttention.
  unsigned *arrivals; ///< [blocks of heads, budget], zero before and after.
};

/// Where a block's heads end up.
template <typename T>
struct HeadOutputs {
  T *output;
  ScoreOperands scores;
  int firstHead; ///< Among all of the token's.
};

/// Merges `count` results of each of a block's heads into `merged`, or if that is null with their
/// sinks into the output.
template <SplitAttentionShape kShape, typename Partial, typename T>
LLMC_DEVICE void mergePartials(const Partial *partials, int count, int heads, Partial *merged,
                               const HeadOutputs<T> &to) {
  constexpr int kHeadDim = kShape.attention.headDim, kQuads = ceilDiv(kHeadDim, 4);
#pragma unroll 1
  for (int quad = threadIndex(); quad < heads * kQuads; quad += kShape.rule.warps * kWarpSize) {
    const int head = quad / kQuads, dim = quad % kQuads * 4;
    MergedQuad sum;
    if (kShape.attention.sinks && !merged)
      sum.softmax = to.scores.template start<kShape.attention>(to.firstHead + head);
#pragma unroll 8
    for (int index = 0; index < count; ++index)
      sum.absorb(partials[index * kShape.heads + head], dim);
    if (merged)
      sum.save(merged[head], dim);
    else
      sum.finish<kHeadDim>(to.output + head * kHeadDim, dim);
  }
}

/// Takes a warp through its pages of a token's context.
template <SplitAttentionShape kShape, typename Reader, typename T>
LLMC_DEVICE void attendToPages(Reader &reader, const AttentionOperands<T> &operands,
                               const ContextSplit &split, int batchSlot, int kvHead, const T *query,
                               int firstHead, int heads) {
  constexpr int kElements = kPageElements<kShape.attention, T>, kWarps = kShape.rule.warps;
  const int last = operands.positions[tokenOf<kShape.rule>(operands, split.row())],
            first = firstSeenBy(last, operands.window);
  const int firstPage = first / kPageSize, lastPage = last / kPageSize;
  const int *pages = operands.pagesOf(batchSlot);
  const int stride = split.count * kWarps;
  int index = firstPage + split.index * kWarps + uniformWarpIndex();
  int page = pages[min(index, lastPage)];
  const auto fetch = [&] {
    if (index > lastPage)
      return;
    const size_t offset = pageOffset<kShape.attention, T>(page, kvHead);
    const int start = index * kPageSize;
    reader.fetch({operands.keys + offset, operands.values + offset, max(first - start, 0),
                  min(last - start, kPageSize - 1)});
    page = pages[min(index + stride, lastPage)]; // Arrives with this page's keys.
  };
  const auto prefetch = [&](int wanted) {
    constexpr int kLine = kLineBytes / sizeof(T);
    const size_t offset = pageOffset<kShape.attention, T>(pages[wanted], kvHead);
#pragma unroll 1
    for (int at = laneIndex() * kLine; at < kElements; at += kWarpSize * kLine) {
      prefetchLine(operands.keys + offset + at);
      prefetchLine(operands.values + offset + at);
    }
  };
  // This step writes the last page.
  const bool fetchesEarly = kShape.rule.decodes && index < lastPage;
  if (kShape.rule.decodes && (lastPage - firstPage < kShape.rule.unsplitPages || !fetchesEarly))
#pragma unroll 1
    for (int later = fetchesEarly ? index + stride : index; later <= lastPage; later += stride)
      prefetch(later);
  if (!fetchesEarly)
    waitForEarlierKernels();
  fetch();
  waitForEarlierKernels();
  reader.loadQuery(query, heads);
  // Fetching at the loop's end keeps ptxas from holding the values back until the keys are used.
#pragma unroll 1
  while (index <= lastPage) {
    reader.attend([&](float matmul, int head, int slot) {
      const ScorePlace place = {last, index * kPageSize + slot, firstHead + min(head, heads - 1)};
      return operands.scores().template score<kShape.attention, T>(matmul, place).exponent;
    });
    index += stride;
    fetch();
  }
}

template <template <AttentionShape, int, typename> class Reader, SplitAttentionShape kShape,
          typename T>
LLMC_DEVICE void attendToSplit(const SplitAttentionArguments<T> &arguments,
                               const ContextSplit &split) {
  constexpr AttentionShape kAttention = kShape.attention;
  constexpr int kHeads = kShape.heads, kWarps = kShape.rule.warps;
  constexpr int kBlocksPerGroup = ceilDiv(kAttention.group, kHeads);
  using Partial = PartialAttention<kAttention.headDim>;

  const AttentionOperands<T> &operands = arguments.operands;
  const int kvHead = blockIdx.x / kBlocksPerGroup,
            firstHead = blockIdx.x % kBlocksPerGroup * kHeads;
  const int heads = min(kHeads, kAttention.group - firstHead);
  const size_t headsStart = headOffset<kAttention>(split.row(), kvHead, firstHead);
  const HeadOutputs<T> outputs = {operands.output + headsStart, operands.scores(),
                                  kvHead * kAttention.group + firstHead};
  const int batchSlot = operands.batchSlots[tokenOf<kShape.rule>(operands, split.row())];
  if (batchSlot < 0) {
    waitForEarlierKernels();
#pragma unroll 1
    for (int index = threadIndex(); index < heads * kAttention.headDim; index += kWarps * kWarpSize)
      outputs.output[index] = T{};
    return;
  }

  Reader<kAttention, kHeads, T> reader;
  attendToPages<kShape>(reader, operands, split, batchSlot, kvHead, operands.query + headsStart,
                        outputs.firstHead, heads);
  __shared__ Partial byWarp[kWarps * kHeads];
  reader.save(byWarp + warpIndex() * kHeads);
  __syncthreads();

  const int budget = static_cast<int>(arguments.step.budget);
  Partial *bySplit = static_cast<Partial *>(arguments.partials) +
                     (size_t(2) * blockIdx.x * budget + split.firstSlot) * kHeads;
  mergePartials<kShape>(byWarp, kWarps, heads,
                        split.count > 1 ? bySplit + split.index * kHeads : nullptr, outputs);
  if (split.count == 1)
    return;

  // A team counts its arrivals at its first slot, and the teams theirs at the token's second.
  unsigned *arrivals = arguments.arrivals + blockIdx.x * budget + split.firstSlot;
  Partial *byTeam = bySplit + budget * kHeads;
  const bool oneTeam = split.count <= kMostMergedAtOnce;
  const int team = oneTeam ? 0 : split.index / kTeamSize, first = team * kTeamSize;
  const int teams = oneTeam ? 1 : ceilDiv(split.count, kTeamSize);
  const int members = oneTeam ? split.count : min(split.count - first, kTeamSize);
  if (!arrivesLast(arrivals + first, members))
    return;
  mergePartials<kShape>(bySplit + first * kHeads, members, heads,
                        teams > 1 ? byTeam + team * kHeads : nullptr, outputs);
  if (teams > 1 && arrivesLast(arrivals + 1, teams))
    mergePartials<kShape>(byTeam, teams, heads, static_cast<Partial *>(nullptr), outputs);
}

/// Grid: blocks of heads, splits.
template <template <AttentionShape, int, typename> class Reader, SplitAttentionShape kShape,
          typename T>
LLMC_DEVICE void splitAttention(const SplitAttentionArguments<T> &arguments) {
  forEachSplit<kShape.rule>(arguments.operands, arguments.step, [&](const ContextSplit &split) {
    attendToSplit<Reader, kShape>(arguments, split);
  });
}

} // namespace llmc
