// Finds cut-offs among a row of scores without sorting it. One block works on one row.
//
// A *source* is a callable that takes `visit(token, score)`, and calls it for this thread's part
// of some tokens. Weights are integers, so no result depends on the order of the visits.
#pragma once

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

/// Thread t has the tokens t, t + kSamplerThreads and so on, and visits them in that order.
struct ScoreRow {
  float *scores;
  int size;

  /// Skips -infinity and NaN. Returns whether this thread met NaN or +infinity.
  template <int kInFlight = 8, typename Visit>
  LLMC_DEVICE bool forEach(Visit visit) const {
    bool broken = false;
#pragma unroll 1
    for (int start = threadIndex(); start < size; start += kInFlight * kSamplerThreads) {
      float loaded[kInFlight];
#pragma unroll
      for (int index = 0; index < kInFlight; ++index)
        loaded[index] = start + index * kSamplerThreads < size
                            ? scores[start + index * kSamplerThreads]
                            : -infinity();
#pragma unroll
      for (int index = 0; index < kInFlight; ++index) {
        broken |= !(loaded[index] < infinity());
        if (loaded[index] > -infinity())
          visit(start + index * kSamplerThreads, loaded[index]);
      }
    }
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

  /// Copies the tokens to shared memory if they fit, which spares later passes the whole row.
  /// To be called at most once.
  LLMC_DEVICE void tryToShortlist() {
    __shared__ int count;
    if (threadIndex() == 0)
      count = 0;
    __syncthreads();
    (*this)([](int token, float score) {
      if (const int index = atomicAdd(&count, 1); index < kCapacity)
        shortlist()[index] = {token, score};
    });
    __syncthreads();
    if (count <= kCapacity)
      listed_ = count;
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
