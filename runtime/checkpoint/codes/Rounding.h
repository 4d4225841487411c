// Rounds floats to an encoding in groups.
#pragma once

#include "runtime/checkpoint/codes/Codes.h"

#include <array>

namespace llmc {

/// The most runs of kBlockCodes columns in a group whose scales are searched.
inline constexpr int64_t kMaxSearchedRuns = 8;

/// What a search finds for one group. The floats are the bits of bf16.
struct GroupScales {
  uint16_t scale = 0, offset = 0;
  std::array<int8_t, kMaxSearchedRuns> subScales{}, subOffsets{};
  bool operator==(const GroupScales &) const = default;
};

/// Whether `encoding` is one of those whose scales are searched: integers in two levels, with
/// offsets.
bool isSearched(const Encoding &encoding);

/// The scales that give one group the least weighted error, or with `isQuick` those that span it.
/// If a value is not finite, neither is the scale.
GroupScales searchScales(const Encoding &encoding, const float *values, bool isQuick);

/// Writes the codes nearest to one group's values, and its runs.
void roundToScales(const Encoding &encoding, const GroupScales &scales, const float *values,
                   uint8_t *codes, RunScale *runs);

/// The same for any other encoding, with a scale that takes the largest magnitude to the limit.
void roundToLargest(const Encoding &encoding, const float *values, uint8_t *codes, RunScale *runs);

/// Compares bits, among which a NaN is the largest.
float largestMagnitude(const float *values, int64_t count);

/// Writes `values[i] / scale` as signed bytes or E4M3, to nearest with ties to even, and returns
/// the scale that takes `largest` to the type's limit. No magnitude may exceed `largest`. If that
/// is not finite, neither is the scale, so a damaged row spoils its results as it would in 16 bits.
float quantizeRow(const float *values, int64_t count, float largest, DataType type,
                  uint8_t *destination);

} // namespace llmc
