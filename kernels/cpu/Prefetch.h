// Asking for memory ahead of its use. Running past an array's end is harmless.
#pragma once

#include "kernels/abi/DataType.h"

#include <hwy/base.h>

#include <algorithm>

namespace llmc::cpu {

inline constexpr int64_t kCacheLine = 64, kLineFloats = kCacheLine / sizeof(float);

/// Fetches line after line.
class Prefetcher {
public:
  /// With a `step` of less than a line, the same calls cover that much less memory.
  explicit Prefetcher(const void *start, int64_t offset = 0, int64_t step = kCacheLine)
      : next_(reinterpret_cast<uintptr_t>(start) + offset), step_(step) {}

  /// Into the second-level cache, which can wait for more lines at once than the first.
  HWY_INLINE void fetch(int64_t lines) {
    for (int64_t line = 0; line < lines; ++line, next_ += step_)
      __builtin_prefetch(reinterpret_cast<const void *>(next_), 0, 2);
  }

private:
  uintptr_t next_;
  int64_t step_;
};

/// While one window of memory is read in order, fetches the next from two places at a time,
/// which a Zen 3 core does a sixth faster than from one.
class WindowFetch {
public:
  /// `steps` calls cover `bytes` bytes, a window after `start`.
  WindowFetch(const void *start, int64_t bytes, int64_t steps)
      : wanted_(reinterpret_cast<uintptr_t>(start) + kWindow), fetched_(wanted_ / kStep * kStep),
        pace_(ceilDiv(bytes, steps)) {}

  HWY_INLINE void advance() {
    HWY_UNROLL(1)
    for (wanted_ += pace_; fetched_ + kStep <= wanted_; fetched_ += kStep) {
      const uintptr_t first = fetched_ / kWindow * kWindow + fetched_ % kWindow / kStreams;
      for (uintptr_t stream = 0; stream < kStreams; ++stream)
        __builtin_prefetch(reinterpret_cast<const void *>(first + stream * kWindow / kStreams), 0,
                           2);
    }
  }

private:
  static constexpr uintptr_t kWindow = 32 << 10, kStreams = 2, kStep = kStreams * kCacheLine;
  uintptr_t wanted_, fetched_, pace_;
};

/// Stays ahead of memory that is read in order. It asks for each line twice, from far and from
/// near, as a busy core may drop a request. Zen 5 reads this way a quarter faster than by a
/// WindowFetch.
template <int kLines>
class RepeatedFetch {
public:
  /// `steps` calls cover `bytes` bytes, at about kLines lines a call.
  RepeatedFetch(const void *start, int64_t bytes, int64_t steps)
      : at_(reinterpret_cast<uintptr_t>(start)), pace_(ceilDiv(bytes, steps)) {}

  HWY_INLINE void advance() {
    HWY_UNROLL(16)
    for (int line = 0; line < kLines; ++line)
      for (const uintptr_t distance : {8 << 10, 3 << 10})
        __builtin_prefetch(reinterpret_cast<const void *>(at_ + distance + line * kCacheLine));
    at_ += pace_;
  }

private:
  uintptr_t at_, pace_;
};

/// Fetches some rows of memory evenly over `steps` calls. It asks for no line twice, since the
/// loops that call it have few instructions to spare.
class PacedFetch {
public:
  PacedFetch() = default;
  PacedFetch(const void *start, int64_t rows, int64_t rowBytes, int64_t stride, int64_t steps)
      : row_(reinterpret_cast<uintptr_t>(start)), rowBytes_(rowBytes), stride_(stride),
        linesLeft_(rows * ceilDiv(rowBytes, kCacheLine)), pace_(ceilDiv(linesLeft_, steps)) {}

  HWY_INLINE void step() {
    if (linesLeft_ == 0)
      return;
    const int64_t end = std::max<int64_t>(linesLeft_ - pace_, 0);
    HWY_UNROLL(1)
    for (; linesLeft_ > end; --linesLeft_) {
      __builtin_prefetch(reinterpret_cast<const void *>(row_ + offset_), 0, 2);
      offset_ += kCacheLine;
      row_ += offset_ >= rowBytes_ ? stride_ : 0;
      offset_ = offset_ >= rowBytes_ ? 0 : offset_;
    }
  }

private:
  uintptr_t row_ = 0;
  int64_t offset_ = 0, rowBytes_ = 0, stride_ = 0, linesLeft_ = 0, pace_ = 0;
};

} // namespace llmc::cpu
