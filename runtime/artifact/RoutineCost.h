// The matrix work and memory traffic of one dispatch, at any size.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace llmc {

/// The pairs in which a token sees itself or an earlier one, among a sequence's first `length`.
/// A `window` of 0 is none.
constexpr int64_t causalPairs(int64_t length, int64_t window) {
  const int64_t ramp = window > 0 ? std::min(window, length) : length;
  return ramp * (ramp + 1) / 2 + (length - ramp) * ramp;
}

/// The cached positions that the last `tokens` of a sequence of `length` see between them.
constexpr int64_t visiblePositions(int64_t tokens, int64_t length, int64_t window) {
  return window > 0 ? std::min(length - tokens, window - 1) + tokens : length;
}

/// A multiply-add counts as 2. Bytes are the least that can move: each operand and result once.
struct RoutineCost {
  int64_t flopsPerRow = 0;
  int64_t flopsPerPair = 0; ///< Of tokens, in attention.
  int64_t window = 0;
  int64_t fixedBytes = 0, bytesPerRow = 0;
  int64_t bytesPerPosition = 0; ///< Of the KV cache.
  /// Only the matrices of chosen experts are read.
  int64_t bytesPerExpert = 0, experts = 0, expertsPerRow = 0;
  int64_t bytesPerSequence = 0; ///< Of recurrent state.

  /// Without the KV cache, and with every expert as likely as any other.
  double bytes(int64_t rows, int64_t sequences) const {
    const double unchosen =
        experts > 0 ? std::pow(1 - static_cast<double>(expertsPerRow) / experts, rows) : 1;
    return fixedBytes + static_cast<double>(bytesPerRow) * rows +
           static_cast<double>(bytesPerSequence) * sequences +
           (1 - unchosen) * experts * bytesPerExpert;
  }
  bool operator==(const RoutineCost &) const = default;
};

} // namespace llmc
