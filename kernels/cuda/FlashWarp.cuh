// Flash attention's tiles in shared memory, and what one warp computes from them.
#pragma once

#include "kernels/cuda/Attention.cuh"
#include "kernels/cuda/HeadTiles.cuh"
#include "kernels/cuda/PartialAttention.cuh"

namespace llmc {

struct FlashAttentionShape {
  AttentionShape attention; ///< Its head size is a multiple of 8, and of 64 for warpgroups.
  bool warpgroups;          ///< Whether those multiply, or single warps.
  int warps;
  int queryTiles; ///< Of 16 queries, in a warp.
  int keys;       ///< In a step of the main loop.
  int stages;     ///< The steps whose keys and values have room: 1 or 2.
  int valueDim;   ///< A block computes this many of a head's dimensions.
};

template <FlashAttentionShape kShape, typename T>
struct FlashTiles {
  static constexpr int kWarpQueries = kShape.queryTiles * 16;
  static constexpr int kQueries = kShape.warps * kWarpQueries;
  HeadTile<kShape.warpgroups, T, kQueries, kShape.attention.headDim> queries;
  HeadTile<kShape.warpgroups, T, kShape.keys, kShape.attention.headDim> keys[kShape.stages];
  HeadTile<kShape.warpgroups, T, kShape.keys, kShape.valueDim> values[kShape.stages];
};

/// A warp's queries and their results so far. A lane works on two queries of each tile.
template <FlashAttentionShape kShape, typename T>
class FlashWarp {
  using Tiles = FlashTiles<kShape, T>;
  static constexpr int kQueryTiles = kShape.queryTiles, kKeyTiles = kShape.keys / 8;

public:
  using Scores = float[kQueryTiles][kKeyTiles][4];

  /// The first of the dimensions that this block computes.
  LLMC_DEVICE static int firstDim() {
    return kShape.valueDim == kShape.attention.headDim ? 0 : blockIdx.z * kShape.valueDim;
  }

  /// `startOf(query)` gives what the softmax of one of the block's queries starts from.
  template <typename Start>
  LLMC_DEVICE void start(int firstQuery, Start startOf) {
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        softmax_[m][half] = startOf(firstQuery + laneRowOf(m, half));
        softmax_[m][half].total *= indexInQuad() == 0;
      }
  }

  /// `firstQuery` is the warp's, among the block's. `exponentAt(matmul, query, key)` counts from
  /// it.
  template <typename Exponent>
  LLMC_DEVICE static void score(const Tiles &tiles, int stage, int firstQuery, Scores &scores,
                                Exponent exponentAt) {
    multiplyHeads(scores, tiles.queries, firstQuery, tiles.keys[stage]);
    awaitHeads(scores);
    if constexpr (!kScalesLate)
      forEachSum(scores,
                 [&](float &score, int query, int key) { score = exponentAt(score, query, key); });
  }

  /// `dropOut(weights)` may change those that the values get, but not their total.
  template <typename DropOut>
  LLMC_DEVICE void addValues(const Tiles &tiles, int stage, Scores &scores, DropOut dropOut) {
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m) {
      turnIntoWeights(m, 0, scores[m]);
      turnIntoWeights(m, 1, scores[m]);
    }
    dropOut(scores);
    addWeightedHeads(results_, scores, tiles.values[stage]);
    awaitHeads(results_);
  }

  /// Writes the results of the run's first `count` queries to `headOf(query)`. One that has seen no
  /// key gets zeros. The whole block must call this.
  template <typename Destination>
  LLMC_DEVICE void finish(int count, Destination headOf) {
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        float &total = softmax_[m][half].total;
        total = warpReduce<Sum, kQuadSize>(total);
        const float scale = total == 0 ? 0 : __fdividef(1, total);
#pragma unroll
        for (int index = 0; index < 2 * kDimTiles; ++index)
          results_[m][index / 2][2 * half + index % 2] *= scale;
      }
    __syncthreads(); // The queries' tile is now free.
    const int first = uniformWarpIndex() * Tiles::kWarpQueries;
    storeHeads<T, kShape.valueDim>(results_, swizzledShared<Tiles>().queries, first, count - first,
                                   [&](int query) { return headOf(first + query) + firstDim(); });
  }

  /// After that, the natural logarithms of their softmaxes' denominators, to `placeOf(query)`.
  template <typename Destination>
  LLMC_DEVICE void storeLogSumExps(int count, Destination placeOf) const {
    const int first = uniformWarpIndex() * Tiles::kWarpQueries;
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto [peak, total] = softmax_[m][half];
        const int query = first + laneRowOf(m, half);
        if (query < count && indexInQuad() == 0 && firstDim() == 0)
          *placeOf(query) = total == 0 ? 0 : (peak + __log2f(total)) * kLn2;
      }
  }

  /// In place of finish(), where other blocks have the rest of the keys.
  LLMC_DEVICE void save(int count, PartialAttention<kShape.valueDim> *partials) const {
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float total = warpReduce<Sum, kQuadSize>(softmax_[m][half].total);
        const int query = warpIndex() * Tiles::kWarpQueries + laneRowOf(m, half);
        if (query >= count)
          continue;
        if (indexInQuad() == 0) {
          partials[query].peak = softmax_[m][half].peak;
          partials[query].total = total;
        }
#pragma unroll
        for (int n = 0; n < kShape.valueDim / 8; ++n)
          *reinterpret_cast<float2 *>(&partials[query].values[laneColumnOf(n, 0)]) = {
              results_[m][n][2 * half], results_[m][n][2 * half + 1]};
      }
  }

private:
  static constexpr int kDimTiles = roundUp(kShape.valueDim, 16) / 8;
  /// A positive factor keeps the scores' order, so it can wait for the multiply-add that takes off
  /// their peak. That makes single warps spill.
  static constexpr bool kScalesLate = kShape.warpgroups && kShape.attention.softCap == 0 &&
                                      !kShape.attention.rescored && kShape.attention.scale > 0;

  LLMC_DEVICE static float exponentOf(float score) {
    return kScalesLate ? toExponent<kShape.attention, T>(score) : score;
  }

  LLMC_DEVICE void turnIntoWeights(int m, int half, float (&scores)[kKeyTiles][4]) {
    RunningSoftmax &softmax = softmax_[m][half];
    float highest = -infinity();
#pragma unroll
    for (int n = 0; n < kKeyTiles; ++n)
      highest = fmaxf(highest, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
    const float factor = softmax.raise(exponentOf(warpReduce<Max, kQuadSize>(highest)));
#pragma unroll
    for (int index = 2 * half; index < 2 * half + 2; ++index) {
#pragma unroll
      for (int n = 0; n < kKeyTiles; ++n)
        scores[n][index] = softmax.weigh(exponentOf(scores[n][index]));
#pragma unroll
      for (int tile = 0; tile < kDimTiles; ++tile)
        results_[m][tile][index] *= factor;
    }
  }

  RunningSoftmax softmax_[kQueryTiles][2]; ///< Until finish(), each total is this lane's part.
  float results_[kQueryTiles][kDimTiles][4] = {};
};

} // namespace llmc
