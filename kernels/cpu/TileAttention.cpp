// Attention for many queries, bound by arithmetic. Each query has a lane, so both matmuls are sums
// of outer products with the cache read row by row, and the softmax needs no sums across lanes.
#include "kernels/abi/Random.h"
#include "kernels/cpu/AttentionTask.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/TileAttention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockKeys = 48;
/// Rows that do not fill such tiles go by fours.
constexpr int kTileRows = 6, kLastRows = 4;
constexpr hn::FixedTag<int32_t, kLanes> kPositions;

/// A block of keys and values in f32, each [count, stride] and padded to whole vectors.
struct KeyBlock {
  float *keys, *values;
  int64_t stride;
  int64_t first = 0, count = 0;
};

template <typename Stored>
HWY_INLINE void widenRow(const Stored *from, int64_t count, float *to) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes)
    store(load(from + at), to + at);
  if (at < count) {
    PaddedSpan<Stored> tail;
    tail.fill(from + at, count - at);
    store(load(tail.values), to + at);
  }
}

void widenBlock(const AttentionTask &task, const void *cache, const KeyBlock &block, float *to) {
  if (isQuantized(task.cacheType()))
    return cpu::widenCodes(task, cache, block.first, block.count, to, block.stride);
  withStoredType(task.cacheType(), cache, [&](const auto *stored) {
    for (int64_t key = 0; key < block.count; ++key)
      widenRow(stored + task.cacheOffset(block.first + key), task.arguments.headDim,
               to + key * block.stride);
  });
}

/// Fetches the pages of the next block, a few lines with each tile of this one.
class BlockFetch {
public:
  BlockFetch(const AttentionTask &task, int64_t first, int64_t end, int64_t tiles) {
    if (!task.arguments.blockTable)
      return;
    for (int64_t key = first; key < std::min(first + kBlockKeys, end); key += kPageSize)
      for (const void *cache : {task.arguments.keys, task.arguments.values})
        pages_[count_++] = task.pageOf(cache, key);
    pageLines_ = ceilDiv(task.pageBytes(), kCacheLine);
    pace_ = ceilDiv(count_ * pageLines_, tiles);
  }

  HWY_INLINE void step() {
    HWY_UNROLL(1)
    for (int64_t left = pace_; left > 0 && page_ < count_; --left) {
      Prefetcher(pages_[page_], line_ * kCacheLine).fetch(1);
      if (++line_ == pageLines_) {
        line_ = 0;
        ++page_;
      }
    }
  }

private:
  const void *pages_[2 * kBlockKeys / kPageSize];
  int64_t count_ = 0, pageLines_ = 0, pace_ = 0, page_ = 0, line_ = 0;
};

/// Calls `body(first, rows)` for tiles that cover `count` rows, rounded up to fours.
HWY_INLINE void forEachTile(int64_t count, const auto &body) {
  const int64_t all = roundUp(count, kLastRows), most = all / (2 * kTileRows) * (2 * kTileRows);
  for (int64_t first = 0; first < most; first += kTileRows)
    body(first, std::integral_constant<int, kTileRows>());
  for (int64_t first = most; first < all; first += kLastRows)
    body(first, std::integral_constant<int, kLastRows>());
}

/// The running softmax of up to kPanelWidth queries.
class QueryPanel {
public:
  /// `storage` holds 2 * stride * kPanelWidth floats.
  void start(const AttentionTask &task, int64_t first, int64_t stride, float *partials,
             float *storage) {
    task_ = &task;
    partials_ = partials ? partials + first * (task.arguments.headDim + 2) : nullptr;
    count_ = std::min(kPanelWidth, task.run.queries - first);
    scaled_ = storage;
    outputs_ = storage + stride * kPanelWidth;
    std::fill_n(outputs_, roundUp(task.arguments.headDim, kLanes) * kPanelWidth, 0.0F);
    for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
      const int64_t query = first + std::min(lane, count_ - 1);
      firstKeys_[lane] = static_cast<int32_t>(task.firstKeyOf(query));
      endKeys_[lane] = static_cast<int32_t>(task.endKeyOf(query));
      // A sink is a key that has no value.
      const float *sinks = partials ? nullptr : task.arguments.scores.sinks;
      tops_[lane] = sinks ? sinks[task.headOf(query)] : -FLT_MAX;
      totals_[lane] = sinks ? 1 : 0;
      offsets_[lane] = task.offsetOf(query);
      streams_[lane] =
          task.seeds ? dropoutStream(task.seeds[offsets_[lane] / task.arguments.headDim]) : 0;
    }
    const Floats scale = splat(static_cast<float>(task.arguments.scale));
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes)
      for (int64_t at = 0; at < task.arguments.headDim; at += kLanes) {
        Floats square[kLanes];
        for (int64_t index = 0; index < kLanes; ++index)
          square[index] = loadUpTo(task.arguments.query + offsets_[lane + index] + at,
                                   task.arguments.headDim - at, 0);
        transpose(square);
        for (int64_t index = 0; index < kLanes; ++index)
          store(hn::Mul(square[index], scale), scaled_ + (at + index) * kPanelWidth + lane);
      }
  }

  void attend(const KeyBlock &block, BlockFetch &ahead) {
    const int64_t keys = std::min(block.count, endKeys_[count_ - 1] - block.first);
    if (keys <= 0 || block.first + keys <= firstKeys_[0])
      return;
    alignas(kCacheLine) float scores[kBlockKeys * kPanelWidth];
    Floats decays[kPanelVectors];
    score(block, keys, scores, ahead);
    if (task_->arguments.scores.function)
      rescore(block.first, keys, scores);
    for (int vector = 0; vector < kPanelVectors; ++vector) {
      mask(vector * kLanes, block.first, keys, scores + vector * kLanes);
      decays[vector] = weigh(vector * kLanes, keys, scores + vector * kLanes);
    }
    if (task_->seeds && std::ranges::any_of(streams_, std::identity()))
      dropOut(block.first, keys, scores);
    addValues(block, keys, scores, decays, ahead);
  }

  void write() const {
    const AttentionArguments &arguments = task_->arguments;
    for (int64_t lane = 0; task_->logSumExp && lane < count_; ++lane)
      task_->logSumExp[offsets_[lane] / arguments.headDim] = tops_[lane] + std::log(totals_[lane]);
    const auto resultOf = [&](int64_t lane) {
      return partials_ ? partials_ + lane * (arguments.headDim + 2)
                       : arguments.output + offsets_[lane];
    };
    for (int64_t lane = 0; partials_ && lane < count_; ++lane) {
      resultOf(lane)[arguments.headDim] = tops_[lane];
      resultOf(lane)[arguments.headDim + 1] = totals_[lane];
    }
    for (int64_t lane = 0; lane < count_; lane += kLanes) {
      const Floats factors = partials_ ? splat(1) : hn::Div(splat(1), load(totals_ + lane));
      for (int64_t at = 0; at < arguments.headDim; at += kLanes) {
        Floats square[kLanes];
        for (int64_t index = 0; index < kLanes; ++index)
          square[index] = hn::Mul(load(outputs_ + (at + index) * kPanelWidth + lane), factors);
        transpose(square);
        for (int64_t index = 0; index < std::min(kLanes, count_ - lane); ++index)
          storeUpTo(square[index], resultOf(lane + index) + at, arguments.headDim - at);
      }
    }
  }

private:
  HWY_NOINLINE void score(const KeyBlock &block, int64_t keys, float *scores,
                          BlockFetch &ahead) const {
    const int64_t headDim = task_->arguments.headDim;
    forEachTile(keys, [&](int64_t key, auto count) {
      ahead.step();
      const float *rows[count()];
      for (int row = 0; row < count(); ++row)
        rows[row] = block.keys + std::min(key + row, keys - 1) * block.stride;
      OuterTile<count()> tile;
      tile.clear();
      HWY_UNROLL(2)
      for (int64_t at = 0; at < headDim; ++at)
        tile.addInOrder(rows, at, scaled_ + at * kPanelWidth);
      tile.write(scores + key * kPanelWidth, kPanelWidth);
    });
  }

  void rescore(int64_t firstKey, int64_t keys, float *scores) const {
    const AttentionArguments &arguments = task_->arguments;
    for (int64_t lane = 0; lane < count_; ++lane) {
      float ofQuery[kBlockKeys];
      for (int64_t key = 0; key < keys; ++key)
        ofQuery[key] = scores[key * kPanelWidth + lane];
      arguments.scores.apply(ofQuery, nullptr, keys, endKeys_[lane] - 1, firstKey,
                             offsets_[lane] / arguments.headDim % arguments.heads);
      for (int64_t key = 0; key < keys; ++key)
        scores[key * kPanelWidth + lane] = ofQuery[key];
    }
  }

  /// Caps one vector of queries' scores, and hides the keys that they do not see.
  void mask(int64_t lane, int64_t firstKey, int64_t keys, float *scores) const {
    const auto cap = static_cast<float>(task_->arguments.softCap);
    // Most blocks lie between the window's start and the diagonal.
    if (cap == 0 && firstKeys_[lane + kLanes - 1] <= firstKey && firstKey + keys <= endKeys_[lane])
      return;
    const auto firsts = hn::LoadU(kPositions, firstKeys_ + lane);
    const auto ends = hn::LoadU(kPositions, endKeys_ + lane);
    for (int64_t key = 0; key < keys; ++key) {
      Floats values = load(scores + key * kPanelWidth);
      if (cap != 0)
        values = softCapped(values, cap);
      const auto position = hn::Set(kPositions, static_cast<int32_t>(firstKey + key));
      const auto visible = hn::AndNot(hn::Lt(position, firsts), hn::Lt(position, ends));
      store(hn::IfThenElse(hn::RebindMask(kFloats, visible), values, splat(-kInfinity)),
            scores + key * kPanelWidth);
    }
  }

  /// Turns those scores into weights. Returns the factor for the queries' earlier output.
  Floats weigh(int64_t lane, int64_t keys, float *scores) {
    const auto scoresOf = [&](int64_t key) { return load(scores + key * kPanelWidth); };
    const Floats oldTops = load(tops_ + lane);
    Floats tops = hn::Max(oldTops, scoresOf(keys - 1));
    for (int64_t key = 0; key + 1 < keys; key += 2)
      tops = hn::Max(tops, hn::Max(scoresOf(key), scoresOf(key + 1)));
    const Floats decay = expOfNonPositive(hn::Sub(oldTops, tops));
    Floats totals = hn::Mul(load(totals_ + lane), decay);
    for (int64_t key = 0; key < keys; ++key) {
      const Floats weights = expOfNonPositive(hn::Sub(scoresOf(key), tops));
      store(weights, scores + key * kPanelWidth);
      totals = hn::Add(totals, weights);
    }
    store(tops, tops_ + lane);
    store(totals, totals_ + lane);
    return decay;
  }

  HWY_NOINLINE void dropOut(int64_t firstKey, int64_t keys, float *HWY_RESTRICT weights) const {
    const float rate = task_->dropout;
    for (int64_t key = 0; key < keys; ++key)
      for (int64_t lane = 0; lane < kPanelWidth; ++lane)
        weights[key * kPanelWidth + lane] *=
            dropoutFactor(streams_[lane], static_cast<int>(firstKey + key), rate);
  }

  HWY_NOINLINE void addValues(const KeyBlock &block, int64_t keys, const float *weights,
                              const Floats *decays, BlockFetch &ahead) {
    forEachTile(task_->arguments.headDim, [&](int64_t at, auto count) {
      ahead.step();
      OuterTile<count()> tile;
      tile.read(outputs_ + at * kPanelWidth, kPanelWidth);
      const float *rows[count()];
      HWY_UNROLL(8)
      for (int row = 0; row < count(); ++row) {
        rows[row] = block.values + at + row;
        for (int vector = 0; vector < kPanelVectors; ++vector)
          tile.sums[row][vector] = hn::Mul(tile.sums[row][vector], decays[vector]);
      }
      HWY_UNROLL(2)
      for (int64_t key = 0; key < keys; ++key)
        tile.addInOrder(rows, key * block.stride, weights + key * kPanelWidth);
      tile.write(outputs_ + at * kPanelWidth, kPanelWidth);
    });
  }

  const AttentionTask *task_;
  float *partials_;
  int64_t count_, offsets_[kPanelWidth];
  float *scaled_, *outputs_; ///< [stride, kPanelWidth].
  int32_t firstKeys_[kPanelWidth], endKeys_[kPanelWidth];
  float tops_[kPanelWidth], totals_[kPanelWidth];
  unsigned streams_[kPanelWidth]; ///< Of dropout.
};

} // namespace

void attendTile(const AttentionTask &task, const KeyRange &range, float *workspace) {
  // An odd number of cache lines, so that a column of values spreads over the cache's sets.
  const int64_t stride = roundUp(task.arguments.headDim, 32) + 16;
  KeyBlock block{workspace, workspace + kBlockKeys * stride, stride};
  float *panelStorage = workspace + 2 * kBlockKeys * stride;

  QueryPanel panels[kTileQueries / kPanelWidth];
  const int64_t panelCount = ceilDiv(task.run.queries, kPanelWidth);
  for (int64_t panel = 0; panel < panelCount; ++panel)
    panels[panel].start(task, panel * kPanelWidth, stride, range.partials,
                        panelStorage + panel * 2 * stride * kPanelWidth);

  const int64_t tiles = panelCount * ((kBlockKeys + task.arguments.headDim) / kTileRows);
  for (block.first = range.begin; block.first < range.end; block.first += kBlockKeys) {
    block.count = std::min(kBlockKeys, range.end - block.first);
    BlockFetch ahead(task, block.first + kBlockKeys, range.end, tiles);
    widenBlock(task, task.arguments.keys, block, block.keys);
    widenBlock(task, task.arguments.values, block, block.values);
    for (int64_t panel = 0; panel < panelCount; ++panel)
      panels[panel].attend(block, ahead);
  }
  for (int64_t panel = 0; panel < panelCount; ++panel)
    panels[panel].write();
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(attendTile);

void attendTile(const AttentionTask &task, const KeyRange &range, float *workspace) {
  HWY_DYNAMIC_DISPATCH(attendTile)(task, range, workspace);
}

} // namespace llmc::cpu
#endif
