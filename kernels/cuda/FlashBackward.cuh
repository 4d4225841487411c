// Flash attention's backward pass, on tensor cores.
//
// A block owns a run of heads, and sums their gradients in registers while the heads that they meet
// stream through shared memory: keys and values past queries, or queries past keys and values. Each
// gradient thus has one writer and a fixed order, at the price of computing the scores twice.
#pragma once

#include "kernels/cuda/HeadRun.cuh"
#include "kernels/cuda/HeadTiles.cuh"
#include "kernels/cuda/PackedAttention.cuh"

namespace llmc {

enum class Gradients { Queries, KeysAndValues, Keys, Values };

struct FlashBackwardShape {
  AttentionShape attention; ///< Its head size is a multiple of 8, and of 64 for warpgroups.
  Gradients gradients;
  bool warpgroups; ///< Whether those multiply, or single warps.
  int warps;
  int ownTiles; ///< Of 16 owned heads, in a warp.
  int streamed; ///< Heads in a step of the main loop.
  /// Above 1, that many blocks share the queries that a run of keys meets, and sumParts() ends it.
  int parts;
};

/// One side of attention in shared memory.
template <typename Tile>
struct AttentionSide {
  Tile scored; ///< Queries or keys, whose matmuls give the scores.
  Tile mixed;  ///< Output gradients or values, whose matmuls give dP.
};

template <FlashBackwardShape kShape, typename T>
class FlashBackward {
  static constexpr AttentionShape kAttention = kShape.attention;
  static constexpr int kGroup = kAttention.group, kHeadDim = kAttention.headDim;
  static constexpr int kDims = roundUp(kHeadDim, 16);
  static constexpr int kOwnTiles = kShape.ownTiles, kWarpHeads = 16 * kOwnTiles;
  static constexpr int kStreamed = kShape.streamed;
  static constexpr bool kOwnsQueries = kShape.gradients == Gradients::Queries;
  /// Which gradients are wanted, of the owned side's two tiles.
  static constexpr bool kWantsScored = kShape.gradients != Gradients::Values;
  static constexpr bool kWantsMixed = !kOwnsQueries && kShape.gradients != Gradients::Keys;

  using Copy = HeadCopy<kHeadDim>;
  template <int kRows>
  using Side = AttentionSide<HeadTile<kShape.warpgroups, T, kRows, kHeadDim>>;
  using StreamedRun = HeadRun<kAttention, kOwnsQueries ? 1 : kGroup>;
  using Scores = float[kOwnTiles][kStreamed / 8][4];
  using Results = float[kOwnTiles][kDims / 8][4];

public:
  static constexpr int kOwned = kShape.warps * kWarpHeads;
  using OwnRun = HeadRun<kAttention, kOwnsQueries ? kGroup : 1>;

  LLMC_DEVICE
  FlashBackward(const PackedAttentionArguments<T, kShape.attention.hasScoreOperands()> &arguments,
                const OwnRun &own)
      : arguments_(arguments), own_(own), warpHead_(uniformWarpIndex() * kWarpHeads),
        reach_(reachOf<kGroup>(arguments.window)) {}

  LLMC_DEVICE void sumGradients() {
    StreamedRun run = findStreamed();
    if (run.count <= 0)
      return;
    fetch<kOwnsQueries, kOwned>(shared().own, own_);
    fetchStage(0, run);
    if constexpr (kOwnsQueries)
      summarizeQueries();
#pragma unroll 1
    for (int stage = 0; run.count > 0; stage ^= 1) {
      const int first = run.first;
      run.first += kStreamed;
      run.count -= kStreamed;
      awaitHeadCopies();
      if (run.count > 0)
        fetchStage(stage ^ 1, run);
      addStage(stage, first);
    }
  }

  LLMC_DEVICE void storeGradients() {
    __syncthreads(); // The owned tiles are now free.
    if constexpr (kWantsScored) {
      forEachSum(scoredGradient_, [](float &sum, int, int) { sum *= kAttention.scale; });
      store(scoredGradient_, shared().own.scored,
            kOwnsQueries ? arguments_.queryGradient : arguments_.keyGradient, 0);
    }
    if constexpr (kWantsMixed)
      store(mixedGradient_, shared().own.mixed, arguments_.valueGradient, 1);
  }

private:
  struct Shared {
    Side<kOwned> own;
    Side<kStreamed> stages[2];
    QuerySummary summaries[2][kStreamed]; ///< When queries stream.
  };
  LLMC_DEVICE static Shared &shared() { return swizzledShared<Shared>(); }

  /// This block's part of the heads that any owned one meets.
  LLMC_DEVICE StreamedRun findStreamed() const {
    const int last = own_.first + own_.count - 1;
    int first, end;
    if constexpr (kOwnsQueries) {
      first = firstSeenBy(own_.first / kGroup, arguments_.window);
      end = last / kGroup + 1;
    } else {
      first = own_.first * kGroup;
      end = (last + min(own_.tokens - last, static_cast<int>(arguments_.window))) * kGroup;
    }
    if constexpr (kShape.parts > 1) {
      const int share = roundUp(ceilDiv(end - first, kShape.parts), kStreamed);
      first += blockIdx.z * share;
      end = min(end, first + share);
    }
    return {own_.kvHead, own_.firstRow, own_.tokens, first, end - first};
  }

  /// Starts to copy the run's first heads. Rows past its end become zero, and so add nothing.
  template <bool kQueries, int kRows, typename Run>
  LLMC_DEVICE void fetch(Side<kRows> &side, const Run &run) const {
    constexpr int kWidth = kAttention.inputs.rowWidth;
    fetchTile<kRows, kWidth>(side.scored, kQueries ? arguments_.query : arguments_.keys, run);
    fetchTile<kRows, kQueries ? 0 : kWidth>(
        side.mixed, kQueries ? arguments_.outputGradient : arguments_.values, run);
  }

  template <int kRows, int kRowWidth, typename Tile, typename Run>
  LLMC_DEVICE static void fetchTile(Tile &tile, const T *heads, const Run &run) {
    constexpr int kSweep = kShape.warps * Copy::kRows, kPerToken = Run::kHeadsPerToken;
    const int row = threadIndex() / 8;
    const T *first = heads + run.offsetOf(row, kRowWidth) + Copy::laneDim();
#pragma unroll
    for (int step = 0; step < kRows; step += kSweep) {
      // Whole tokens lie a constant apart.
      const T *head = kSweep % kPerToken == 0
                          ? first + step / kPerToken * Run::strideOf(kRowWidth)
                          : heads + run.offsetOf(row + step, kRowWidth) + Copy::laneDim();
      Copy::start(tile, row + step, head, row + step < run.count);
    }
  }

  LLMC_DEVICE void fetchStage(int stage, const StreamedRun &run) const {
    fetch<!kOwnsQueries, kStreamed>(shared().stages[stage], run);
    if (const int row = threadIndex(); !kOwnsQueries && row < kStreamed)
      copyAsync(&shared().summaries[stage][row], arguments_.summaries + run.indexOf(row),
                row < run.count);
    commitCopies();
  }

  /// A quad works out the summary of each of its queries, and leaves a copy for the keys' kernel.
  LLMC_DEVICE void summarizeQueries() {
#pragma unroll
    for (int m = 0; m < kOwnTiles; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int query = warpHead_ + laneRowOf(m, half);
        const size_t index = own_.indexOf(min(query, own_.count - 1));
        float delta = 0;
#pragma unroll 2
        for (int dim = indexInQuad() * 8; dim < kHeadDim; dim += kQuadSize * 8) {
          float outputs[8], gradients[8];
          loadFloats(arguments_.output + index * kHeadDim + dim, outputs);
          loadFloats(arguments_.outputGradient + index * kHeadDim + dim, gradients);
#pragma unroll
          for (int element = 0; element < 8; ++element)
            delta += outputs[element] * gradients[element];
        }
        summaries_[m][half] = {arguments_.logSumExp[index] * kLog2E,
                               warpReduce<Sum, kQuadSize>(delta),
                               arguments_.template streamOf<kAttention>(index)};
        if (query < own_.count && indexInQuad() == 0)
          arguments_.summaries[index] = summaries_[m][half];
      }
  }

  /// In queries, from a key's token to a query. Both are numbered within their sequence.
  LLMC_DEVICE static int distance(int owned, int streamed) {
    return kOwnsQueries ? owned - streamed * kGroup : streamed - owned * kGroup;
  }

  /// `first` is the number of the stage's first head.
  LLMC_DEVICE void addStage(int stage, int first) {
    // The warps that multiply together also skip a stage together.
    constexpr int kTeamHeads = kShape.warpgroups ? kWarpgroupRows : kWarpHeads;
    const int teamHead = warpHead_ & -kTeamHeads, corner = distance(own_.first + teamHead, first);
    const int across = distance(kTeamHeads - 1, 0), along = distance(0, kStreamed - 1);
    const int nearest = corner + min(across, along), farthest = corner + max(across, along);
    if (teamHead >= own_.count || farthest < 0 || nearest >= reach_)
      return;

    const Side<kOwned> &own = shared().own;
    const Side<kStreamed> &streamed = shared().stages[stage];
    Scores weights, gradients; // They start as the scores and as dP.
    multiplyHeads(weights, own.scored, warpHead_, streamed.scored);
    if constexpr (kWantsScored)
      multiplyHeads(gradients, own.mixed, warpHead_, streamed.mixed);
    awaitHeads<kWantsScored>(weights);
    Scores slopes;
    forEachScore(stage, [&](int m, int n, int index, const QuerySummary &summary) {
      ScorePlace place = {};
      bool isWild = false;
      if constexpr (kAttention.rescored) {
        const int owned = own_.first + warpHead_ + laneRowOf(m, index / 2);
        const int met = first + laneColumnOf(n, index), query = kOwnsQueries ? owned : met;
        place = {query / kGroup, kOwnsQueries ? met : owned, own_.kvHead * kGroup + query % kGroup};
        // A model's function may give anything for a pair that does not exist or is not seen.
        isWild = place.query >= own_.tokens || unsigned(distance(owned, met)) >= reach_;
      }
      const Score score =
          arguments_.scores().template score<kAttention, T>(weights[m][n][index], place);
      weights[m][n][index] = isWild ? 0 : fastExp2(score.exponent - summary.logTotal);
      slopes[m][n][index] = isWild ? 0 : score.slope;
    });
    if (nearest < 0 || farthest >= reach_)
      forEachSum(weights, [&](float &weight, int row, int column) {
        if (unsigned(corner + distance(warpHead_ - teamHead + row, column)) >= reach_)
          weight = 0;
      });

    const auto keptAt = [&](int m, int n, int index, const QuerySummary &summary) {
      const int key = kOwnsQueries ? first + laneColumnOf(n, index)
                                   : own_.first + warpHead_ + laneRowOf(m, index / 2);
      return keptShare<kAttention>(summary.stream, key);
    };
    if constexpr (kWantsScored) {
      awaitHeads(gradients);
      forEachScore(stage, [&](int m, int n, int index, const QuerySummary &summary) {
        float &gradient = gradients[m][n][index];
        gradient *= keptAt(m, n, index, summary);
        gradient = weights[m][n][index] * slopes[m][n][index] * (gradient - summary.delta);
      });
      addWeightedHeads(scoredGradient_, gradients, streamed.scored);
    }
    if constexpr (kWantsMixed) {
      if constexpr (kAttention.dropout > 0)
        forEachScore(stage, [&](int m, int n, int index, const QuerySummary &summary) {
          weights[m][n][index] *= keptAt(m, n, index, summary);
        });
      addWeightedHeads(mixedGradient_, weights, streamed.mixed);
      awaitHeads(mixedGradient_);
    }
    if constexpr (kWantsScored)
      awaitHeads(scoredGradient_);
  }

  /// Calls `visit(m, n, index, its query's summary)` for each of this lane's Scores.
  template <typename Visit>
  LLMC_DEVICE void forEachScore(int stage, Visit visit) const {
#pragma unroll
    for (int n = 0; n < kStreamed / 8; ++n)
#pragma unroll
      for (int index = 0; index < 4; ++index)
#pragma unroll
        for (int m = 0; m < kOwnTiles; ++m)
          visit(m, n, index,
                kOwnsQueries ? summaries_[m][index / 2]
                             : shared().summaries[stage][laneColumnOf(n, index)]);
  }

  /// `which` is 1 for the values.
  template <typename Tile>
  LLMC_DEVICE void store(const Results &results, Tile &spare, T *heads, int which) const {
    if constexpr (kShape.parts == 1) {
      storeHeads<T, kHeadDim>(results, spare, warpHead_, own_.count - warpHead_, [&](int head) {
        return heads + own_.offsetOf(warpHead_ + head, kAttention.gradients.rowWidth);
      });
    } else {
      float *part =
          arguments_.parts + (2 * blockIdx.z + which) * arguments_.rows * OwnRun::strideOf(0);
#pragma unroll
      for (int m = 0; m < kOwnTiles; ++m)
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int head = warpHead_ + laneRowOf(m, half);
          float2 *pairs = reinterpret_cast<float2 *>(part + own_.offsetOf(head)) + indexInQuad();
#pragma unroll
          for (int tile = 0; tile < kHeadDim / 8; ++tile)
            if (head < own_.count)
              pairs[tile * kQuadSize] = {results[m][tile][2 * half],
                                         results[m][tile][2 * half + 1]};
        }
    }
  }

  const PackedAttentionArguments<T, kShape.attention.hasScoreOperands()> &arguments_;
  OwnRun own_;
  int warpHead_; ///< This warp's first, in the owned run.
  int reach_;
  QuerySummary summaries_[kOwnTiles][2]; ///< When queries are owned.
  Results scoredGradient_ = {}, mixedGradient_ = {};
};

/// Grid: KV heads, runs of queries or of keys, parts.
template <FlashBackwardShape kShape, typename T>
LLMC_DEVICE void
flashBackward(const PackedAttentionArguments<T, kShape.attention.hasScoreOperands()> &given) {
  using Block = FlashBackward<kShape, T>;
  const auto arguments = given.template atColumns<kShape.attention>();
  followEarlierKernels();
  // The runs with the most work start first: late queries, and early keys.
  const int number =
      kShape.gradients == Gradients::Queries ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
  const auto own = Block::OwnRun::find(arguments.starts, arguments.sequences, arguments.rows,
                                       Block::kOwned, number, blockIdx.x);
  if (own.count <= 0)
    return;

  Block block(arguments, own);
  if (own.firstRow < arguments.firstPaddingRow())
    block.sumGradients();
  block.storeGradients();
}

/// A thread adds up four neighbours. Grid: enough blocks for all keys; 2, for the values too.
template <AttentionShape kShape, int kParts, typename T>
LLMC_DEVICE void sumParts(const PackedAttentionArguments<T, kShape.hasScoreOperands()> &given) {
  using Run = HeadRun<kShape, 1>;
  constexpr int kWidth = Run::strideOf(0);
  const auto arguments = given.template atColumns<kShape>();
  const size_t first = 4 * (size_t(blockIdx.x) * blockDim.x + threadIndex());
  const size_t elements = arguments.rows * kWidth;
  followEarlierKernels();
  if (first >= elements)
    return;

  float sums[4] = {};
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    float terms[4];
    loadFloats(arguments.parts + (2 * part + blockIdx.y) * elements + first, terms);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      sums[index] += terms[index];
  }
  T *heads = blockIdx.y == 0 ? arguments.keyGradient : arguments.valueGradient;
  storeFloats(heads + first / kWidth * Run::strideOf(kShape.gradients.rowWidth) + first % kWidth,
              sums);
}

} // namespace llmc
