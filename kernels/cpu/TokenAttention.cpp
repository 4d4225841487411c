// Attention for one token, bound by memory. The cache is read as it lies, a block at a time, and
// each block serves all the queries of its group while it is in the first-level cache. Codes are
// widened to f32 there, a page at a time.
#include "kernels/cpu/AttentionTask.h"

#include <cfloat>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/TokenAttention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockPages = 4, kBlockKeys = kBlockPages * kPageSize;
/// Leaves room for the last tile's spare columns.
constexpr int64_t kScoreStride = kBlockKeys + kLanes;
/// Bounds the workspace. A larger group reads the cache once for each such part.
constexpr int64_t kMaxQueries = 128;

/// The part of a block that lies in one page.
struct PageRun {
  int64_t first, offset, keys;
};

void fetchCodes(const AttentionTask &task, const void *cache, int64_t position) {
  // A page's head need not start a line.
  Prefetcher(task.codesOf(cache, position)).fetch(ceilDiv(task.codedPageBytes(), kCacheLine) + 1);
}

template <typename Stored>
class TokenAttention {
public:
  TokenAttention(const AttentionTask &task, int64_t firstQuery, int64_t queries, float *workspace)
      : task_(task), keys_(static_cast<const Stored *>(task.arguments.keys)),
        values_(static_cast<const Stored *>(task.arguments.values)),
        headDim_(task.arguments.headDim), stride_(roundUp(headDim_, kSpan)),
        firstQuery_(firstQuery), queries_(queries), scaled_(workspace),
        outputs_(scaled_ + queries * stride_), scores_(outputs_ + queries * stride_),
        widened_(scores_ + queries * kScoreStride) {
    const auto scale = static_cast<float>(task.arguments.scale);
    const float *from = task.arguments.query + task.offsetOf(firstQuery);
    for (int64_t query = 0; query < queries; ++query, from += headDim_) {
      float *to = scaled_ + query * stride_;
      for (int64_t at = 0; at < headDim_; ++at)
        to[at] = from[at] * scale;
      toSpanOrder(task.cacheType(), to, headDim_);
    }
    std::fill_n(outputs_, queries * stride_, 0.0F);
    std::fill_n(tops_, queries, -FLT_MAX);
    std::fill_n(totals_, queries, 0.0F);
  }

  /// A sink is a key that has no value.
  void addSinks(const float *sinks) {
    std::copy_n(sinks + task_.headOf(firstQuery_), queries_, tops_);
    std::fill_n(totals_, queries_, 1.0F);
  }

  void attend(int64_t begin, int64_t end) {
    while (begin < end) {
      PageRun runs[kBlockPages];
      int64_t pages = 0, keys = 0;
      for (; pages < kBlockPages && begin < end; ++pages) {
        const int64_t count = std::min(kPageSize - begin % kPageSize, end - begin);
        runs[pages] = {begin, task_.cacheOffset(begin), count};
        score(runs[pages], scores_ + keys);
        begin += count;
        keys += count;
      }
      for (int64_t query = 0; query < queries_; ++query) {
        if (const ScoreArguments &scores = task_.arguments.scores; scores.function)
          scores.apply(scores_ + query * kScoreStride, nullptr, keys, task_.endKeyOf(0) - 1,
                       begin - keys, task_.headOf(firstQuery_ + query));
        weigh(query, keys);
      }
      // Scoring fetched these values, and adding them up fetches the next block's keys.
      for (int64_t page = 0, key = 0; page < pages; key += runs[page++].keys) {
        const int64_t upcoming = std::min(begin + page * kPageSize, end - 1);
        addValues(runs[page], scores_ + key, upcoming);
      }
    }
  }

  void write(float *partials) const {
    float *to = partials ? partials + firstQuery_ * (headDim_ + 2)
                         : task_.arguments.output + task_.offsetOf(firstQuery_);
    for (int64_t query = 0; query < queries_; ++query) {
      const Floats factor = splat(partials ? 1 : 1 / totals_[query]);
      float *output = outputs_ + query * stride_;
      fromSpanOrder<Stored>(output, headDim_);
      for (int64_t at = 0; at < headDim_; at += kLanes)
        storeUpTo(hn::Mul(load(output + at), factor), to + at, headDim_ - at);
      to += headDim_;
      if (partials) {
        *to++ = tops_[query];
        *to++ = totals_[query];
      }
    }
  }

private:
  static constexpr int64_t kSpanBytes = kSpan * sizeof(Stored);

  /// The run's keys or values, and what to fetch while they are used: the `other` cache's, at
  /// `upcoming`.
  std::pair<const Stored *, const Stored *> read(const Stored *cache, PageRun run,
                                                 const Stored *other, int64_t upcoming) const {
    if constexpr (std::is_same_v<Stored, float>)
      if (isQuantized(task_.cacheType())) {
        fetchCodes(task_, other, upcoming);
        cpu::widenCodes(task_, cache, run.first, run.keys, widened_, headDim_);
        return {widened_, widened_};
      }
    return {cache + run.offset,
            other + (upcoming == run.first ? run.offset : task_.cacheOffset(upcoming))};
  }

  void score(PageRun run, float *scores) const {
    const auto heads = read(keys_, run, values_, run.first);
    for (int64_t query = 0; query < queries_; query += kMaxDotRows)
      withConstant<kMaxDotRows>(std::min<int64_t>(kMaxDotRows, queries_ - query), [&](auto rows) {
        for (int64_t key = 0; key < run.keys; key += kDotColumns) {
          const int64_t offset = key * headDim_;
          DotTile<Stored, rows()>::multiply(
              scaled_ + query * stride_, heads.first + offset, headDim_, run.keys - key, headDim_,
              scores + query * kScoreStride + key, kScoreStride, Prefetcher(heads.second + offset));
        }
      });
  }

  /// Turns a block's scores into weights, and rescales what earlier blocks gave to the new top.
  void weigh(int64_t query, int64_t keys) {
    float *scores = scores_ + query * kScoreStride;
    const auto cap = static_cast<float>(task_.arguments.softCap);
    Floats tops = splat(tops_[query]);
    for (int64_t key = 0; key < keys; key += kLanes) {
      Floats values = load(scores + key);
      if (cap != 0)
        values = softCapped(values, cap);
      values = hn::IfThenElse(hn::FirstN(kFloats, keys - key), values, splat(-kInfinity));
      store(values, scores + key);
      tops = hn::Max(tops, values);
    }
    const float top = maxOf(tops);
    Floats total = splat(0);
    for (int64_t key = 0; key < keys; key += kLanes) {
      const Floats weights = expOfNonPositive(hn::Sub(load(scores + key), splat(top)));
      store(weights, scores + key);
      total = hn::Add(total, weights);
    }
    if (top > tops_[query]) {
      const Floats decay = expOfNonPositive(splat(tops_[query] - top));
      float *output = outputs_ + query * stride_;
      for (int64_t at = 0; at < stride_; at += kLanes)
        store(hn::Mul(load(output + at), decay), output + at);
      totals_[query] *= hn::GetLane(decay);
      tops_[query] = top;
    }
    totals_[query] += sumOf(total);
  }

  void addValues(PageRun run, const float *weights, int64_t upcoming) {
    constexpr int kMostQueries = 4;
    const auto [values, upcomingKeys] = read(values_, run, keys_, upcoming);
    for (int64_t at = 0; at < headDim_; at += kSpan) {
      const Stored *spans = values + at;
      int64_t spanStride = headDim_;
      Stored edge[kPageSize * kSpan];
      if (at + kSpan > headDim_) {
        std::fill_n(edge, run.keys * kSpan, Stored{});
        for (int64_t key = 0; key < run.keys; ++key)
          std::copy_n(spans + key * headDim_, headDim_ - at, edge + key * kSpan);
        spans = edge;
        spanStride = kSpan;
      }
      const Prefetcher ahead(upcomingKeys, kPageSize * at * sizeof(Stored),
                             std::min<int64_t>(kCacheLine, kSpanBytes));
      for (int64_t query = 0; query < queries_; query += kMostQueries)
        withConstant<kMostQueries>(std::min<int64_t>(kMostQueries, queries_ - query), [&](auto n) {
          addSpans<n()>(spans, spanStride, run.keys, weights + query * kScoreStride,
                        outputs_ + query * stride_ + at, ahead);
        });
    }
  }

  template <int kQueries>
  HWY_INLINE void addSpans(const Stored *spans, int64_t spanStride, int64_t keys,
                           const float *weights, float *outputs, Prefetcher ahead) const {
    Floats sums[kQueries][2];
    for (int query = 0; query < kQueries; ++query)
      for (int half = 0; half < 2; ++half)
        sums[query][half] = load(outputs + query * stride_ + half * kLanes);
    for (int64_t key = 0; key < keys; ++key, spans += spanStride) {
      ahead.fetch(ceilDiv(kSpanBytes, kCacheLine));
      const Floats halves[2] = {loadHalfSpan(spans, 0), loadHalfSpan(spans, 1)};
      for (int query = 0; query < kQueries; ++query) {
        const Floats weight = splat(weights[query * kScoreStride + key]);
        for (int half = 0; half < 2; ++half)
          sums[query][half] = hn::MulAdd(weight, halves[half], sums[query][half]);
      }
    }
    for (int query = 0; query < kQueries; ++query)
      for (int half = 0; half < 2; ++half)
        store(sums[query][half], outputs + query * stride_ + half * kLanes);
  }

  const AttentionTask &task_;
  const Stored *keys_, *values_;
  int64_t headDim_, stride_, firstQuery_, queries_;
  float *scaled_, *outputs_; ///< [queries, stride] in span order.
  float *scores_;            ///< [queries, kScoreStride].
  float *widened_;           ///< [kPageSize, headDim] and a vector more, for a cache of codes.
  float tops_[kMaxQueries], totals_[kMaxQueries];
};

} // namespace

void attendToken(const AttentionTask &task, int64_t begin, int64_t end, float *partials,
                 float *workspace) {
  withStoredType(task.cacheType(), task.arguments.keys, [&]<typename Stored>(const Stored *keys) {
    // Later keys are fetched during the block before theirs. These arrive during the set-up.
    for (int64_t key = begin; key < std::min(begin + kBlockKeys, end); ++key)
      if (!isQuantized(task.cacheType()))
        Prefetcher(keys + task.cacheOffset(key))
            .fetch(ceilDiv(task.arguments.headDim * sizeof(Stored), kCacheLine));
      else if (key == begin || key % kPageSize == 0)
        fetchCodes(task, keys, key);
    for (int64_t query = 0; query < task.run.queries; query += kMaxQueries) {
      TokenAttention<Stored> attention(task, query, std::min(kMaxQueries, task.run.queries - query),
                                       workspace);
      if (task.arguments.scores.sinks && !partials)
        attention.addSinks(task.arguments.scores.sinks);
      attention.attend(begin, end);
      attention.write(partials);
    }
  });
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(attendToken);

void attendToken(const AttentionTask &task, int64_t begin, int64_t end, float *partials,
                 float *workspace) {
  HWY_DYNAMIC_DISPATCH(attendToken)(task, begin, end, partials, workspace);
}

} // namespace llmc::cpu
#endif
