// Finds cut-offs among a row of scores without sorting it. One block works on one row.
//
// A *source* is a callable that takes `visit(token, score)`, and calls it for this thread's part
// of some tokens. Weights are integers, so no result depends on the order of the visits.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

inline constexpr int kSamplerThreads = 1024;

/// Orders tokens by key, and the lower token first on ties. 0 is below them all.
using Rank = unsigned long long;
LLMC_DEVICE Rank rankOf(int token, float key) {
  return Rank{toOrdinal(key)} << 32 | ~unsigned(token);
}
LLMC_DEVICE int tokenOf(Rank rank) { return ~static_cast<int>(rank); }
LLMC_DEVICE float keyOf(Rank rank) { return fromOrdinal(rank >> 32); }

template <typename T>
LLMC_DEVICE T blockMax(T value) {
  return blockReduce<Max, kSamplerThreads>(value);
}

/// Threads take turns at runs of four tokens, and each visits its own in ascending order.
struct ScoreRow {
  float *scores;
  int size;

  /// Skips -infinity and NaN. Returns whether this thread met NaN or +infinity.
  template <int kInFlight = 2, typename Visit>
  LLMC_DEVICE bool forEach(Visit visit) const {
    bool broken = false;
    const auto take = [&](int token, float score) {
      broken |= !(score < infinity());
      if (score > -infinity())
        visit(token, score);
    };
    // With an odd vocabulary, a row starts and ends between two 16-byte boundaries.
    const int first = min(static_cast<int>(-(reinterpret_cast<size_t>(scores) / 4) % 4), size);
    const int end = size - (size - first) % 4;
    if (threadIndex() < first)
      take(threadIndex(), scores[threadIndex()]);
    constexpr int kStride = 4 * kSamplerThreads;
#pragma unroll 1
    for (int start = first + 4 * threadIndex(); start < end; start += kInFlight * kStride) {
      float loaded[kInFlight][4];
#pragma unroll
      for (int run = 0; run < kInFlight; ++run)
        loadFloats(scores + (start + run * kStride < end ? start + run * kStride : start),
                   loaded[run]);
#pragma unroll
      for (int run = 0; run < kInFlight; ++run)
        if (start + run * kStride < end)
#pragma unroll
          for (int index = 0; index < 4; ++index)
            take(start + run * kStride + index, loaded[run][index]);
    }
    if (end + threadIndex() < size)
      take(end + threadIndex(), scores[end + threadIndex()]);
    return broken;
  }
};

/// A source of the row's tokens that score at least `floor`.
class KeptTokens {
public:
  float floor = -infinity();

  LLMC_DEVICE explicit KeptTokens(ScoreRow row) : row_(row) {}

  template <typename Visit>
  LLMC_DEVICE void operator()(Visit visit) const {
    const auto visitIfKept = [&](int token, float score) {
      if (score >= floor)
        visit(token, score);
    };
    if (listed_ < 0)
      row_.forEach(visitIfKept);
    for (int index = threadIndex(); index < listed_; index += kSamplerThreads)
      visitIfKept(shortlist()[index].token, shortlist()[index].score);
  }

  /// Raises the floor to `bar`, and copies the tokens that are left to shared memory if they fit,
  /// which spares later passes the whole row. `visit` sees the tokens that were kept before.
  /// A block may call this once.
  template <typename Visit>
  LLMC_DEVICE bool tryToShortlist(float bar, Visit visit) {
    __shared__ int count;
    if (threadIndex() == 0)
      count = 0;
    __syncthreads();
    (*this)([&](int token, float score) {
      visit(score);
      if (score >= bar)
        if (const int index = atomicAdd(&count, 1); index < kCapacity)
          shortlist()[index] = {token, score};
    });
    __syncthreads();
    floor = bar;
    if (count <= kCapacity)
      listed_ = count;
    return listed_ >= 0;
  }

private:
  static constexpr int kCapacity = 2048;
  struct Entry {
    int token;
    float score;
  };
  LLMC_DEVICE static Entry *shortlist() {
    __shared__ Entry entries[kCapacity];
    return entries;
  }

  ScoreRow row_;
  int listed_ = -1;
};

/// A 64-bit total in shared memory, where only 32-bit atomics are fast.
struct alignas(8) Tally {
  unsigned low, high;

  LLMC_DEVICE void add(unsigned weight) {
    if (atomicAdd(&low, weight) > ~weight)
      atomicAdd(&high, 1);
  }
  LLMC_DEVICE unsigned long long total() const { return (1ULL << 32) * high + low; }
};

/// What findCutOff keeps in shared memory. Each thread looks after two bins.
struct Histogram {
  static constexpr int kBits = 11;
  static_assert(1 << kBits == 2 * kSamplerThreads);
  Tally bins[1 << kBits];
  int crossingBin;
  unsigned long long weightBeforeCrossing;

  LLMC_DEVICE static Histogram &get() {
    __shared__ Histogram histogram;
    return histogram;
  }
};

/// Going down from `highest` to `lowest`, the score at which the weights so far reach
/// `goalOf(their total)`, which must be positive. `lowest` if they never do.
///
/// Each pass tallies the range in bins and keeps the bin that crosses the goal. Three passes
/// narrow any range to one float.
template <typename Source, typename Weigh, typename Goal>
LLMC_DEVICE float findCutOff(const Source &source, float lowest, float highest, Weigh weigh,
                             Goal goalOf) {
  Histogram &histogram = Histogram::get();
  const int ownBin = 2 * threadIndex();
  unsigned top = toOrdinal(highest), span = top - toOrdinal(lowest);
  unsigned long long goal = 0;
#pragma unroll 1
  while (span > 0) {
    const int shift = max(32 - __clz(span) - Histogram::kBits, 0);
    histogram.bins[ownBin] = histogram.bins[ownBin + 1] = {};
    __syncthreads();
    source([&](int, float score) {
      if (const unsigned depth = top - toOrdinal(score); depth <= span)
        histogram.bins[depth >> shift].add(weigh(score));
    });
    __syncthreads();

    const auto first = histogram.bins[ownBin].total(), second = histogram.bins[ownBin + 1].total();
    const auto sum = blockPrefixSum<kSamplerThreads>(first + second);
    if (goal == 0)
      goal = goalOf(sum.total);
    if (sum.total < goal)
      return lowest;
    if (sum.before < goal && goal <= sum.before + first + second) {
      const bool inSecond = sum.before + first < goal;
      histogram.crossingBin = ownBin + inSecond;
      histogram.weightBeforeCrossing = sum.before + (inSecond ? first : 0);
    }
    __syncthreads();

    const unsigned skipped = unsigned(histogram.crossingBin) << shift;
    goal -= histogram.weightBeforeCrossing;
    top -= skipped;
    span = min(span - skipped, (1U << shift) - 1);
  }
  return fromOrdinal(top);
}

/// The k-th highest score between two bounds, or `lowest` if there are fewer than k.
template <typename Source>
LLMC_DEVICE float findKthScore(const Source &source, float lowest, float highest, int k) {
  return findCutOff(
      source, lowest, highest, [](float) { return 1U; }, [k](unsigned long long) { return k; });
}

} // namespace llmc
