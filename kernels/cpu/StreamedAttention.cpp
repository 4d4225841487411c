// Attention for a few queries, bound by memory. The cache is read as it lies, a block at a time,
// and each page serves all the queries while it is in the first-level cache. Codes are widened to
// f32 there.
#include "kernels/cpu/AttentionTask.h"

#include <cfloat>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/StreamedAttention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockPages = 4, kBlockKeys = kBlockPages * kPageSize;
/// Leaves room for the last tile's spare columns.
constexpr int64_t kScoreStride = kBlockKeys + kLineFloats;
constexpr int kMaxValueRows = 6;

/// The part of a block that lies in one page.
struct PageRun {
  int64_t first, keys;
};

/// Fetches from two places in turn, which a core reads faster than one.
struct TwoStreams {
  uintptr_t next, other;
  int64_t step = kCacheLine;

  TwoStreams after(int64_t bytes) const { return {next + bytes / 2, other + bytes / 2}; }

  HWY_INLINE void fetch(int64_t lines) {
    HWY_UNROLL(4)
    for (int64_t line = 0; line < lines; ++line) {
      __builtin_prefetch(reinterpret_cast<const void *>(next), 0, 2);
      next = std::exchange(other, next + step);
    }
  }
};

/// Reads whole tiles of keys. Queries and keys are `width` long.
template <int kRows, typename Stored>
HWY_NOINLINE void scoreKeys(const float *queries, const Stored *keys, int64_t count, int64_t width,
                            float *scores, const TwoStreams &upcoming) {
  TwoStreams ahead = upcoming;
  for (int64_t key = 0; key < count; key += kDotColumns, keys += kDotColumns * width) {
    DotTile<Stored, kRows> tile(queries, width);
    const Stored *starts[kDotColumns] = {keys, keys + width, keys + 2 * width, keys + 3 * width};
    int64_t at = 0;
    HWY_UNROLL(1)
    do {
      ahead.fetch(kDotColumns * kSpan * sizeof(Stored) / kCacheLine);
      tile.addSpans(starts, at, at);
    } while ((at += kSpan) < width);
    tile.write(scores + key, kScoreStride);
  }
}

/// Values and outputs are `width` long.
template <int kRows, typename Stored>
HWY_NOINLINE void addValues(const float *weights, const Stored *values, int64_t count,
                            int64_t width, float *outputs, const TwoStreams &upcoming) {
  TwoStreams ahead = upcoming;
  for (int64_t at = 0; at < width; at += kSpan) {
    OuterTile<kRows, 2> tile;
    tile.read(outputs + at, width);
    const Stored *span = values + at;
    HWY_UNROLL(1)
    for (const float *weight = weights; weight < weights + count; ++weight, span += width) {
      ahead.fetch(ceilDiv(kSpan * sizeof(Stored), kCacheLine));
      const Floats halves[2] = {loadHalfSpan(span, 0), loadHalfSpan(span, 1)};
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = splat(weight[row * kScoreStride]);
        for (int half = 0; half < 2; ++half)
          tile.sums[row][half] = hn::MulAdd(factor, halves[half], tile.sums[row][half]);
      }
    }
    tile.write(outputs + at, width);
  }
}

/// Cuts queries into even parts, each of which passes over a page. Each also fetches its part of
/// the upcoming page, so that memory never idles.
template <int kMostRows>
class Passes {
public:
  /// A pass fetches `fetches` times.
  Passes(int64_t queries, int64_t pageBytes, int64_t fetches)
      : count_(ceilDiv(queries, kMostRows)), leastRows_(queries / count_),
        longer_(queries % count_), step_(ceilDiv(pageBytes, count_ * fetches)),
        passBytes_(step_ * fetches) {}

  HWY_INLINE void forEach(const TwoStreams &upcoming, const auto &body) const {
    for (int64_t pass = 0; pass < count_; ++pass) {
      const TwoStreams part = upcoming.after(pass * passBytes_);
      withConstant<kMostRows>(leastRows_ + (pass < longer_ ? 1 : 0), [&](auto rows) {
        body(pass * leastRows_ + std::min(pass, longer_), rows,
             TwoStreams{part.next, part.other, step_});
      });
    }
  }

private:
  int64_t count_, leastRows_, longer_, step_, passBytes_;
};

/// The running softmax of some of a run's queries, for some KV heads. A row is one of each.
class Softmax {
public:
  Softmax(const AttentionTask &task, int64_t kvHeads, int64_t firstQuery, int64_t queries,
          bool withSinks, float *workspace)
      : task_(task), headDim_(task.arguments.headDim), stride_(roundUp(headDim_, kSpan)),
        kvHeads_(kvHeads), firstQuery_(firstQuery), queries_(queries), rows_(kvHeads * queries),
        scaled_(workspace), outputs_(scaled_ + rows_ * stride_),
        totals_(outputs_ + rows_ * stride_), scores_(totals_ + rows_ * kLineFloats),
        padded_(scores_ + rows_ * kScoreStride) {
    std::fill(outputs_, padded_ + kPageSize * stride_, 0.0F);
    const auto scale = static_cast<float>(task.arguments.scale);
    const float *sinks = withSinks ? task.arguments.scores.sinks : nullptr;
    for (int64_t row = 0; row < rows_; ++row) {
      const AttentionTask own = taskOf(row / queries);
      const int64_t query = firstQuery + row % queries;
      places_[row] = {own.offsetOf(query), own.headOf(query), own.firstKeyOf(query),
                      own.endKeyOf(query)};
      const float *from = task.arguments.query + places_[row].offset;
      float *to = scaled_ + row * stride_;
      for (int64_t at = 0; at < headDim_; ++at)
        to[at] = from[at] * scale;
      toSpanOrder(task.cacheType(), to, headDim_);
      // A sink is a key that has no value.
      tops_[row] = sinks ? sinks[places_[row].head] : -FLT_MAX;
      totals_[row * kLineFloats] = sinks ? 1 : 0;
    }
  }

  /// Scoring a block fetches its values, and adding them up fetches the next block's keys.
  template <typename Stored>
  void attend(int64_t begin, int64_t end) {
    const AttentionArguments &arguments = task_.arguments;
    const int64_t pageBytes = task_.pageBytes();
    const int64_t lines = kPageSize * stride_ * sizeof(Stored) / kCacheLine;
    const Passes<kMaxDotRows> keyPasses(queries_, pageBytes, lines);
    const Passes<kMaxValueRows> valuePasses(queries_, pageBytes,
                                            std::max(lines, kPageSize * stride_ / kSpan));
    while (begin < end) {
      const int64_t first = begin;
      PageRun runs[kBlockPages];
      int64_t pages = 0, keys = 0;
      for (; pages < kBlockPages && begin < end; ++pages) {
        const PageRun run = {begin, std::min(kPageSize - begin % kPageSize, end - begin)};
        TwoStreams upcoming = partOfBlock(arguments.values, first, end, pages);
        for (int64_t kvHead = 0; kvHead < kvHeads_;
             ++kvHead, upcoming = upcoming.after(pageBytes)) {
          const auto *heads = read<Stored>(arguments.keys, kvHead, run);
          keyPasses.forEach(upcoming, [&](int64_t query, auto rows, auto... ahead) {
            const int64_t row = kvHead * queries_ + query;
            scoreKeys<rows()>(scaled_ + row * stride_, heads, run.keys, stride_,
                              scores_ + row * kScoreStride + keys, ahead...);
          });
        }
        runs[pages] = run;
        begin += run.keys;
        keys += run.keys;
      }
      weigh(first, keys);
      for (int64_t page = 0, key = 0; page < pages; key += runs[page++].keys) {
        TwoStreams upcoming = partOfBlock(arguments.keys, begin, end, page);
        for (int64_t kvHead = 0; kvHead < kvHeads_;
             ++kvHead, upcoming = upcoming.after(pageBytes)) {
          const auto *heads = read<Stored>(arguments.values, kvHead, runs[page]);
          valuePasses.forEach(upcoming, [&](int64_t query, auto rows, auto... ahead) {
            const int64_t row = kvHead * queries_ + query;
            addValues<rows()>(scores_ + row * kScoreStride + key, heads, runs[page].keys, stride_,
                              outputs_ + row * stride_, ahead...);
          });
        }
      }
    }
    fromSpanOrder<Stored>(outputs_, rows_ * stride_);
  }

  void write(float *partials) const {
    for (int64_t row = 0; row < rows_; ++row) {
      float *to = partials ? partials + (firstQuery_ + row) * (headDim_ + 2)
                           : task_.arguments.output + places_[row].offset;
      const float total = sumOf(load(totals_ + row * kLineFloats));
      const Floats factor = splat(partials ? 1 : 1 / total);
      for (int64_t at = 0; at < headDim_; at += kLanes)
        storeUpTo(hn::Mul(load(outputs_ + row * stride_ + at), factor), to + at, headDim_ - at);
      if (partials) {
        to[headDim_] = tops_[row];
        to[headDim_ + 1] = total;
      }
    }
  }

private:
  struct Place {
    int64_t offset, head, firstKey, endKey;
  };

  AttentionTask taskOf(int64_t kvHead) const {
    return {task_.arguments, task_.run, task_.kvHead + kvHead};
  }

  /// What to fetch, of the block from `first` on, while page number `part` of another is used.
  TwoStreams partOfBlock(const void *cache, int64_t first, int64_t end, int64_t part) const {
    const int64_t bytes = kvHeads_ * task_.pageBytes();
    const auto halfOf = [&](int64_t page) {
      const int8_t *heads = task_.pageOf(cache, std::min(first + page * kPageSize, end - 1));
      return reinterpret_cast<uintptr_t>(heads) + part % 2 * bytes / 2;
    };
    return {halfOf(part / 2 * 2), halfOf(part / 2 * 2 + 1)};
  }

  /// The run's keys or values as whole tiles of whole spans, which as a rule is how they lie.
  template <typename Stored>
  const Stored *read(const void *cache, int64_t kvHead, PageRun run) const {
    auto *const padded = reinterpret_cast<Stored *>(padded_);
    if (std::is_same_v<Stored, float> && isQuantized(task_.cacheType())) {
      cpu::widenCodes(taskOf(kvHead), cache, run.first, run.keys, padded_, stride_);
      return padded;
    }
    const Stored *heads =
        static_cast<const Stored *>(cache) + taskOf(kvHead).cacheOffset(run.first);
    if (headDim_ == stride_ && run.keys % kDotColumns == 0)
      return heads;
    for (int64_t key = 0; key < run.keys; ++key)
      std::memcpy(padded + key * stride_, heads + key * headDim_, headDim_ * sizeof(Stored));
    return padded;
  }

  /// Applies the score function and the cap, and hides all of the block that the query cannot see.
  void mask(const Place &query, int64_t firstKey, int64_t keys, float *scores) const {
    const AttentionArguments &arguments = task_.arguments;
    if (arguments.scores.function)
      arguments.scores.apply(scores, nullptr, keys, query.endKey - 1, firstKey, query.head);
    if (const auto cap = static_cast<float>(arguments.softCap); cap != 0)
      for (int64_t key = 0; key < keys; key += kLanes)
        store(softCapped(load(scores + key), cap), scores + key);
    const auto within = [&](int64_t key) { return std::clamp<int64_t>(key - firstKey, 0, keys); };
    std::fill_n(scores, within(query.firstKey), -kInfinity);
    std::fill(scores + within(query.endKey), scores + kBlockKeys, -kInfinity);
  }

  /// Turns a block's scores into weights, and rescales what earlier blocks gave to any new top.
  HWY_NOINLINE void weigh(int64_t firstKey, int64_t keys) {
    const bool isPlain = !task_.arguments.scores.function && task_.arguments.softCap == 0 &&
                         keys == kBlockKeys && places_[rows_ - 1].firstKey <= firstKey &&
                         firstKey + keys <= places_[0].endKey;
    for (int64_t row = 0; row < rows_; ++row) {
      float *scores = scores_ + row * kScoreStride, *totals = totals_ + row * kLineFloats;
      if (!isPlain)
        mask(places_[row], firstKey, keys, scores);
      Floats tops = splat(tops_[row]), total = load(totals);
      HWY_UNROLL(16)
      for (int64_t key = 0; key < kBlockKeys; key += kLanes)
        tops = hn::Max(tops, load(scores + key));
      // Most blocks have no new top, and then nothing waits for a maximum across the lanes.
      if (!hn::AllFalse(kFloats, hn::Gt(tops, splat(tops_[row])))) {
        const float top = maxOf(tops);
        const Floats decay = expOfNonPositive(splat(tops_[row] - top));
        float *output = outputs_ + row * stride_;
        for (int64_t at = 0; at < stride_; at += kLanes)
          store(hn::Mul(load(output + at), decay), output + at);
        total = hn::Mul(total, decay);
        tops_[row] = top;
      }
      const Floats top = splat(tops_[row]);
      for (int64_t key = 0; key < keys; key += kLanes) {
        const Floats weights = expOfNonPositive(hn::Sub(load(scores + key), top));
        store(weights, scores + key);
        total = hn::Add(total, weights);
      }
      store(total, totals);
    }
  }

  const AttentionTask &task_;
  int64_t headDim_, stride_, kvHeads_, firstQuery_, queries_, rows_;
  float *scaled_, *outputs_; ///< [rows, stride] in span order.
  float *totals_;            ///< [rows, kLineFloats]: a vector of partial sums for each.
  float *scores_;            ///< [rows, kScoreStride].
  float *padded_;            ///< Room for [kPageSize, stride].
  Place places_[kMaxStreamedQueries];
  float tops_[kMaxStreamedQueries];
};

} // namespace

void attendStreamed(const AttentionTask &task, int64_t kvHeads, const KeyRange &range,
                    float *workspace) {
  // Later keys are fetched during the block before theirs. These arrive during the set-up.
  for (int64_t key = range.begin; key < std::min(range.begin + kBlockKeys, range.end);
       key += kPageSize)
    Prefetcher(task.pageOf(task.arguments.keys, key))
        .fetch(ceilDiv(kvHeads * task.pageBytes(), kCacheLine));
  // A larger group than the workspace holds reads the cache once for each part.
  for (int64_t query = 0; query < task.run.queries; query += kMaxStreamedQueries) {
    Softmax softmax(task, kvHeads, query, std::min(kMaxStreamedQueries, task.run.queries - query),
                    !range.partials, workspace);
    withStoredType(task.cacheType(), nullptr, [&]<typename Stored>(const Stored *) {
      softmax.attend<Stored>(range.begin, range.end);
    });
    softmax.write(range.partials);
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(attendStreamed);

void attendStreamed(const AttentionTask &task, int64_t kvHeads, const KeyRange &range,
                    float *workspace) {
  HWY_DYNAMIC_DISPATCH(attendStreamed)(task, kvHeads, range, workspace);
}

} // namespace llmc::cpu
#endif
