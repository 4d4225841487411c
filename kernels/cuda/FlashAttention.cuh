// Attention for many tokens of a sequence, on tensor cores (FlashAttention-2).
//
// A sequence's queries for one KV head are numbered token * group + head, so that a whole group
// shares each tile of keys. A block takes a run of those queries, and each warp a part of the run.
// With one stage, values arrive while scores are computed, and the next keys while the values are
// used. With two, both arrive a whole step ahead. Codes pass through registers instead, where they
// are widened.
#pragma once

#include "kernels/abi/Random.h"
#include "kernels/cuda/CacheCodes.cuh"
#include "kernels/cuda/FlashWarp.cuh"
#include "kernels/cuda/HeadRun.cuh"

namespace llmc {

template <typename T>
struct FlashAttentionArguments {
  AttentionOperands<T> operands;
  long long rows, sequences;
  long long fewTokens; ///< A sequence that brings no more is left to splitFlashAttention.
};

/// Where a warp finds the keys and values of one sequence and KV head: in a paged cache.
template <AttentionShape kShape, typename T>
struct PagedLayout {
  static constexpr int kKeyStride = kShape.headDim;
  const int *pages;
  int kvHead;

  /// Apart from offsetOf, so that the load can start a step early.
  LLMC_DEVICE int locate(int position) const { return pages[unsigned(position) / kPageSize]; }
  /// Of the located key, which is at `row` in a tile that starts on a multiple of kPageSize.
  LLMC_DEVICE size_t offsetOf(int page, int row) const {
    return pageOffset<kShape, T>(page, kvHead) + row % kPageSize * kKeyStride;
  }
};

/// HeadCopy::start() for codes: this lane's part of the dimensions from `firstDim` on.
template <typename T, int kDims, typename Tile, AttentionShape kShape>
LLMC_DEVICE void widenHead(HeadCopy<kDims>, Tile &tile, int row, CodedPage<kShape> page,
                           int firstDim, bool wanted) {
  const int slot = unsigned(row) % kPageSize;
  const float scale = wanted ? page.scaleOf(slot) : 0;
#pragma unroll
  for (int first = 0; first < kDims; first += 64) {
    const int dim = first + HeadCopy<kDims>::laneDim();
    const bool inside = first + 64 <= kDims || dim < kDims;
    const CodeRun run = inside && wanted ? page.runAt(slot, firstDim + dim) : CodeRun{};
    if (inside || dim < roundUp(kDims, 16))
      storeVector(tile.place(row, dim), decodeRun<kShape.codes, T>(run, scale));
  }
}

/// One of `count` parts of the keys, in whole steps. The first has the sinks, and is never empty.
struct KeyShare {
  int index = 0, count = 1;
};

/// Takes a run of queries through its share of the keys and values that it sees. `origin` is the
/// position of the sequence's first row. With `kPrefetches`, each page is on its way to L2 a step
/// before it is fetched.
template <bool kPrefetches = false, FlashAttentionShape kShape, typename T, typename Operands,
          typename Layout>
LLMC_DEVICE void attendToKeys(FlashWarp<kShape, T> &warp, const Operands &operands,
                              const Layout &layout, const QueryRun<kShape.attention> &run,
                              int origin, KeyShare share = {}) {
  using Tiles = FlashTiles<kShape, T>;
  using Warp = FlashWarp<kShape, T>;
  using Copy = HeadCopy<kShape.attention.headDim>;
  constexpr int kGroup = kShape.attention.group, kKeys = kShape.keys,
                kWarpKeys = kKeys / kShape.warps;
  static_assert(kPageSize % kWarpKeys == 0, "a warp fetches from one page");

  Tiles &tiles = swizzledShared<Tiles>();
  const int warpQuery = uniformWarpIndex() * Tiles::kWarpQueries;
  const int warpKey = uniformWarpIndex() * kWarpKeys;
  int firstKey = firstSeenBy(origin + run.first / kGroup, operands.window);
  int lastKey = origin + (run.first + run.count - 1) / kGroup;
  if (share.count > 1) {
    const int base = firstKey / kPageSize * kPageSize, steps = ceilDiv(lastKey + 1 - base, kKeys);
    firstKey = max(firstKey, base + ceilDiv(steps * share.index, share.count) * kKeys);
    lastKey = min(lastKey, base + ceilDiv(steps * (share.index + 1), share.count) * kKeys - 1);
    if (firstKey > lastKey)
      return;
  }
  const int reach = reachOf<kGroup>(operands.window);

  const unsigned laneOffset = opaque(Copy::laneRow() * Layout::kKeyStride + Copy::laneDim());
  const auto locate = [&](int start) { return layout.locate(min(start + warpKey, lastKey)); };
  // Slots outside firstKey..lastKey may hold NaNs, which a weight of 0 would not hide.
  const auto fetch = [&](auto copy, auto &tile, const T *heads, int firstDim, int place,
                         int start) {
    const int row = warpKey + Copy::laneRow();
    const T *source = kShape.attention.hasCodes()
                          ? heads + layout.offsetOf(place, 0)
                          : opaque(heads + firstDim + layout.offsetOf(place, warpKey) + laneOffset);
    // The inner part is the same in the whole warp, and so takes none of a lane's registers.
    const unsigned pastFirst = opaque(opaque(start + warpKey - firstKey) + Copy::laneRow());
#pragma unroll
    for (int step = 0; step < kWarpKeys; step += Copy::kRows) {
      const bool wanted = pastFirst + step <= lastKey - firstKey;
      if constexpr (kShape.attention.hasCodes())
        widenHead<T>(copy, tile, row + step, CodedPage<kShape.attention>{source}, firstDim, wanted);
      else
        copy.start(tile, row + step, source + step * Layout::kKeyStride, wanted);
    }
    commitCopies();
  };

  int start = firstKey / kPageSize * kPageSize, place = locate(start);
  const auto fetchKeys = [&](int stage, int from) {
    fetch(Copy(), tiles.keys[stage], operands.keys, 0, place, from);
  };
  const auto fetchValues = [&](int stage, int from) {
    fetch(HeadCopy<kShape.valueDim>(), tiles.values[stage], operands.values, Warp::firstDim(),
          place, from);
    place = locate(from + kKeys);
    if constexpr (kPrefetches) {
      constexpr int kLine = kLineBytes / sizeof(T);
#pragma unroll 1
      for (int at = laneIndex() * kLine; at < kPageElements<kShape.attention, T>;
           at += kWarpSize * kLine) {
        prefetchLine(operands.keys + layout.offsetOf(place, 0) + at);
        prefetchLine(operands.values + layout.offsetOf(place, 0) + at);
      }
    }
  };
#pragma unroll
  for (int step = 0; step < Tiles::kWarpQueries; step += Copy::kRows) {
    const int query = warpQuery + step + Copy::laneRow();
    const size_t head = run.offsetOf(min(query, run.count - 1), kShape.attention.inputs.rowWidth);
    Copy::start(tiles.queries, query, operands.query + head + Copy::laneDim(), query < run.count);
  }
  fetchKeys(0, start);
  if constexpr (kShape.stages == 2)
    fetchValues(0, start);
  if constexpr (kShape.attention.sinks)
    warp.start(warpQuery, [&](int query) {
      return share.index == 0
                 ? operands.scores().template start<kShape.attention>(run.headOf(query))
                 : RunningSoftmax{};
    });

  // The warps that multiply together also skip a step together.
  constexpr int kTeamQueries = kShape.warpgroups ? kWarpgroupRows : Tiles::kWarpQueries;
  const int teamQuery = warpQuery & -kTeamQueries;
#pragma unroll 1
  for (int stage = 0; start <= lastKey; start += kKeys, stage ^= kShape.stages - 1) {
    const int distance = run.first + teamQuery - (start - origin) * kGroup;
    const int nearest = distance - (kKeys - 1) * kGroup, farthest = distance + kTeamQueries - 1;
    const bool seesAny = teamQuery < run.count && farthest >= 0 && nearest < reach;
    const bool seesAll = nearest >= 0 && farthest < reach;
    const bool goesOn = start + kKeys <= lastKey;

    awaitHeadCopies();
    if constexpr (kShape.stages == 1) {
      fetchValues(0, start);
    } else if (goesOn) {
      fetchKeys(stage ^ 1, start + kKeys);
      fetchValues(stage ^ 1, start + kKeys);
    }
    typename Warp::Scores scores; // Not cleared here, which would cost spills.
    if (seesAny)
      Warp::score(tiles, stage, warpQuery, scores, [&](float matmul, int query, int key) {
        const ScorePlace place = {origin + (run.first + warpQuery + query) / kGroup, start + key,
                                  run.headOf(warpQuery + query)};
        return operands.scores().template score<kShape.attention, T>(matmul, place).exponent;
      });

    if constexpr (kShape.stages == 1) {
      awaitHeadCopies();
      if (goesOn)
        fetchKeys(0, start + kKeys);
    }
    if (!seesAny)
      continue;
    if (!seesAll)
      forEachSum(scores, [&](float &score, int query, int key) {
        if (unsigned(distance + warpQuery - teamQuery + query - key * kGroup) >= reach)
          score = -infinity();
      });
    warp.addValues(tiles, stage, scores, [&](auto &weights) {
      if constexpr (kShape.attention.dropout > 0)
        forEachSum(weights, [&](float &weight, int query, int key) {
          const size_t index = run.indexOf(min(warpQuery + query, run.count - 1));
          weight *= dropoutFactor(operands.template streamOf<kShape.attention>(index), start + key,
                                  kShape.attention.dropout);
        });
    });
  }
}

/// Grid: KV heads, runs of queries, parts of a head.
template <FlashAttentionShape kShape, typename T>
LLMC_DEVICE void flashAttention(const FlashAttentionArguments<T> &arguments) {
  using Tiles = FlashTiles<kShape, T>;
  const AttentionOperands<T> &operands = arguments.operands;
  followEarlierKernels();
  // Backwards, so that the runs with the most keys start first.
  const auto run =
      QueryRun<kShape.attention>::find(operands.starts, arguments.sequences, arguments.rows,
                                       Tiles::kQueries, gridDim.y - 1 - blockIdx.y, blockIdx.x);
  if (run.count <= 0 || run.tokens <= arguments.fewTokens)
    return;

  FlashWarp<kShape, T> warp;
  if (const int batchSlot = operands.batchSlots[run.firstRow]; batchSlot >= 0)
    attendToKeys(warp, operands,
                 PagedLayout<kShape.attention, T>{operands.pagesOf(batchSlot), run.kvHead}, run,
                 operands.positions[run.firstRow]);
  warp.finish(run.count, [&](int query) { return operands.output + run.offsetOf(query); });
}

} // namespace llmc
