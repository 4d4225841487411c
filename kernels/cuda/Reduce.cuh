// Reductions over a warp or a block. Their order is fixed, so equal inputs give equal bits.
#pragma once

#include "kernels/cuda/Types.cuh"

namespace llmc {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;

LLMC_DEVICE int threadIndex() { return threadIdx.x; }
LLMC_DEVICE int laneIndex() { return threadIdx.x % kWarpSize; }
LLMC_DEVICE int warpIndex() { return threadIdx.x / kWarpSize; }
/// The same, but ptxas can tell that the whole warp agrees on it, and so saves registers on what
/// follows from it. The whole warp must call this.
LLMC_DEVICE int uniformWarpIndex() { return __shfl_sync(kAllLanes, warpIndex(), 0); }

struct Sum {
  template <typename T>
  LLMC_DEVICE T operator()(T left, T right) const {
    return left + right;
  }
};
/// Of floats, ignores a NaN.
struct Max {
  template <typename T>
  LLMC_DEVICE T operator()(T left, T right) const {
    return max(left, right);
  }
};

/// Combines each run of `kLanes` lanes, and gives all of them the result.
template <typename Combine, int kLanes = kWarpSize, typename T>
LLMC_DEVICE T warpReduce(T value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2)
    value = Combine{}(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

/// Sums `kCount` values, a power of two, over the warp. Lane i gets sum number i % kCount.
/// Partners trade halves of their lists, so eight sums take 9 shuffles and not 40.
template <int kCount, int kTotal = kCount>
LLMC_DEVICE float warpSumEach(const float (&values)[kCount]) {
  if constexpr (kCount == 1) {
    float sum = values[0];
#pragma unroll
    for (int distance = kTotal; distance < kWarpSize; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    return sum;
  } else {
    constexpr int kHalf = kCount / 2;
    const bool upper = laneIndex() & kHalf;
    float kept[kHalf];
#pragma unroll
    for (int index = 0; index < kHalf; ++index) {
      const float low = values[index], high = values[index + kHalf];
      kept[index] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, kHalf);
    }
    return warpSumEach<kHalf, kTotal>(kept);
  }
}

/// Gives every thread the result. Also a barrier.
template <typename Combine, int kThreads, typename T>
LLMC_DEVICE T blockReduce(T value) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T byWarp[kWarps];
  value = warpReduce<Combine>(value);
  if (laneIndex() == 0)
    byWarp[warpIndex()] = value;
  __syncthreads();
  if constexpr (kWarps == kWarpSize) {
    value = warpReduce<Combine>(byWarp[laneIndex()]);
  } else {
    value = byWarp[0];
#pragma unroll
    for (int warp = 1; warp < kWarps; ++warp)
      value = Combine{}(value, byWarp[warp]);
  }
  __syncthreads(); // The next call writes byWarp again.
  return value;
}

template <typename T>
struct PrefixSum {
  T before; ///< Over the threads below this one.
  T total;
};

/// For integers. Also a barrier.
template <int kThreads, typename T>
LLMC_DEVICE PrefixSum<T> blockPrefixSum(T value) {
  const auto sumThroughLane = [](T sum) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const T lower = __shfl_up_sync(kAllLanes, sum, distance);
      sum += laneIndex() >= distance ? lower : 0;
    }
    return sum;
  };
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T byWarp[kWarps];
  const T throughLane = sumThroughLane(value);
  if (laneIndex() == kWarpSize - 1)
    byWarp[warpIndex()] = throughLane;
  __syncthreads();
  const T ofWarp = laneIndex() < kWarps ? byWarp[laneIndex()] : 0;
  __syncthreads();
  const T throughWarp = sumThroughLane(ofWarp);
  return {__shfl_sync(kAllLanes, throughWarp - ofWarp, warpIndex()) + throughLane - value,
          __shfl_sync(kAllLanes, throughWarp, kWarpSize - 1)};
}

/// Items that each thread tests in a call of listMatches.
inline constexpr int kItemsPerThread = 4;

/// Lists in ascending order the items from `first` on, and below `end`, that satisfy `matches`.
/// Returns how many. The list is written after a barrier, and needs another before it is read.
template <int kThreads, typename Predicate>
LLMC_DEVICE int listMatches(int *list, int first, int end, Predicate matches) {
  first += threadIndex() * kItemsPerThread;
  bool matched[kItemsPerThread];
  int count = 0;
#pragma unroll
  for (int index = 0; index < kItemsPerThread; ++index) {
    matched[index] = matches(min(first + index, end - 1)) && first + index < end;
    count += matched[index];
  }
  const PrefixSum<int> places = blockPrefixSum<kThreads>(count);
  list += places.before;
#pragma unroll
  for (int index = 0; index < kItemsPerThread; ++index)
    if (matched[index])
      *list++ = first + index;
  return places.total;
}

/// True in the last of `threads` to call this, which then sees what the others wrote before their
/// calls. Leaves the counter at zero.
LLMC_DEVICE bool threadArrivesLast(unsigned *counter, int threads) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(threads - 1)
               : "memory");
  return before == threads - 1;
}

/// The same for whole blocks.
LLMC_DEVICE bool arrivesLast(unsigned *counter, int blocks) {
  __shared__ bool last;
  __syncthreads();
  if (threadIndex() == 0) // Through the barriers, it releases and acquires for the whole block.
    last = threadArrivesLast(counter, blocks);
  __syncthreads();
  return last;
}

/// An integer that compares as `value` does, which must not be NaN. Never 0.
LLMC_DEVICE unsigned toOrdinal(float value) {
  const unsigned bits = __float_as_uint(value + 0.0F); // Makes -0 equal +0.
  return bits >> 31 ? ~bits : bits | 0x80000000U;
}
LLMC_DEVICE float fromOrdinal(unsigned ordinal) {
  return __uint_as_float(ordinal >> 31 ? ordinal & 0x7fffffffU : ~ordinal);
}

} // namespace llmc
