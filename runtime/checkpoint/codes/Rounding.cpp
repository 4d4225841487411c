// The loops compute all their cases and then select one, so they vectorise on any instruction set.
#include "runtime/checkpoint/codes/Rounding.h"

#include "runtime/checkpoint/Convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

namespace llmc {
namespace {

constexpr int32_t kMagnitude = 0x7fffffff;

uint8_t toInt8(float value) {
  // Floats of this size are whole numbers, so the addition does the rounding.
  return std::bit_cast<uint32_t>(value + 0x1.8p23F);
}

uint8_t toE4M3(float value) {
  constexpr int32_t kBiasDifference = (127 - 7) << 23;
  const int32_t magnitude = std::bit_cast<int32_t>(value) & kMagnitude;
  // An f32 near 2^14 has the spacing of E4M3's subnormals.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) -
                            std::bit_cast<int32_t>(0x1p14F);
  const int32_t normal = (magnitude - kBiasDifference + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
  return (std::bit_cast<uint32_t>(value) >> 24 & 0x80) |
         (magnitude < std::bit_cast<int32_t>(0x1p-6F) ? subnormal : normal);
}

template <uint8_t (*Narrow)(float)>
void narrowAll(const float *__restrict values, int64_t count, float scale,
               uint8_t *__restrict destination) {
  for (int64_t index = 0; index < count; ++index)
    destination[index] = Narrow(values[index] / scale);
}

/// The nearest whole number from 0 to `top`. A NaN becomes 0.
float nearestLevel(float value, float top) {
  value = value > 0 ? value : 0;
  return ((value < top ? value : top) + 0x1.8p23F) - 0x1.8p23F;
}

float fromBf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
/// Of a positive number. It rounds up, so that no multiplier exceeds its limit.
uint16_t toBf16(float value) { return (std::bit_cast<uint32_t>(value) + 0xffff) >> 16; }

/// A number for each run of a group, so that the runs are searched side by side.
using Lanes = std::array<float, kMaxSearchedRuns>;

/// Weighted least squares for `scale * level + offset`, over several ways to assign the levels.
class Search {
public:
  Search(const float *values, int64_t runs, float top) : top_(top) {
    for (int64_t run = 0; run < runs; ++run, values += kBlockCodes) {
      const auto [least, most] = std::ranges::minmax(std::span(values, kBlockCodes));
      least_[run] = least;
      range_[run] = most - least;
      // In these units no square overflows.
      const float inverse = std::isnormal(range_[run]) ? 1 / range_[run] : 0;
      float squares = 0;
      for (int64_t index = 0; index < kBlockCodes; ++index) {
        values_[index][run] = (values[index] - least) * inverse;
        weights_[index][run] = std::abs(values[index]) * inverse;
        squares += weights_[index][run] * weights_[index][run];
      }
      // Large weights meet large activations more often, so their errors count for more.
      for (Lanes &weight : weights_)
        weight[run] += std::sqrt(squares / kBlockCodes);
    }
    for (int64_t index = 0; index < kBlockCodes; ++index)
      for (int64_t run = 0; run < kMaxSearchedRuns; ++run) {
        total_[run] += weights_[index][run];
        sum_[run] += weights_[index][run] * values_[index][run];
      }
    scale_.fill(1 / top);
  }

  void run() {
    Lanes slope, start;
    for (const float stretch : {-0.6F, -0.3F, 0.0F, 0.3F, 0.6F, 1.0F})
      for (const float shift : {-0.25F, 0.0F, 0.25F}) {
        slope.fill(top_ + stretch);
        start.fill(shift - stretch / 2);
        consider(slope, start);
      }
    for (int64_t run = 0; run < kMaxSearchedRuns; ++run) {
      slope[run] = 1 / scale_[run];
      start[run] = -offset_[run] * slope[run];
    }
    consider(slope, start);
  }

  float scaleOf(int64_t run) const { return scale_[run] * range_[run]; }
  float offsetOf(int64_t run) const { return least_[run] + offset_[run] * range_[run]; }

private:
  /// Fits the levels nearest to `slope * value + start`, and keeps the fit where it is the best
  /// yet.
  void consider(const Lanes &slope, const Lanes &start) {
    Lanes levels{}, squares{}, products{};
    const float top = top_;
    for (int64_t index = 0; index < kBlockCodes; ++index)
      for (int64_t run = 0; run < kMaxSearchedRuns; ++run) {
        const float level = nearestLevel(values_[index][run] * slope[run] + start[run], top);
        const float weighted = weights_[index][run] * level;
        levels[run] += weighted;
        squares[run] += weighted * level;
        products[run] += weighted * values_[index][run];
      }
    for (int64_t run = 0; run < kMaxSearchedRuns; ++run) {
      const double total = total_[run], meanLevel = levels[run] / total;
      const double covariance = products[run] - meanLevel * sum_[run];
      const double scale = covariance / (squares[run] - meanLevel * levels[run]);
      // The error is the values' variance less this.
      if (const double explained = scale * covariance; scale > 0 && explained > explained_[run]) {
        explained_[run] = explained;
        scale_[run] = static_cast<float>(scale);
        offset_[run] = static_cast<float>(sum_[run] / total - scale * meanLevel);
      }
    }
  }

  float top_;
  std::array<Lanes, kBlockCodes> values_{}, weights_{}; ///< Each run's values span 0 to 1.
  Lanes least_{}, range_{}, total_{}, sum_{}, scale_{}, offset_{};
  std::array<double, kMaxSearchedRuns> explained_{};
};

float topLevel(const Encoding &encoding) {
  return static_cast<float>((1 << bitsOf(encoding.element)) - 1);
}

/// Returns the bf16 of which `values` are nearly the `multipliers`.
uint16_t factor(const Lanes &values, std::array<int8_t, kMaxSearchedRuns> &multipliers) {
  const uint16_t unit = toBf16(largestMagnitude(values.data(), kMaxSearchedRuns) / INT8_MAX);
  if (std::isnormal(fromBf16(unit)))
    for (int64_t run = 0; run < kMaxSearchedRuns; ++run)
      multipliers[run] = static_cast<int8_t>(toInt8(values[run] / fromBf16(unit)));
  return unit;
}

uint8_t toE2M1(float value) {
  int code = 0;
  for (const float midpoint : {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F})
    code += std::abs(value) > midpoint ? 1 : 0;
  return value < 0 ? code + 8 : code;
}

} // namespace

float largestMagnitude(const float *values, int64_t count) {
  int32_t largest = 0;
  for (int64_t index = 0; index < count; ++index)
    largest = std::max(largest, std::bit_cast<int32_t>(values[index]) & kMagnitude);
  return std::bit_cast<float>(largest);
}

float quantizeRow(const float *values, int64_t count, float largest, DataType type,
                  uint8_t *destination) {
  const float scale = largest / (type == DataType::I8 ? 127.0F : 448.0F);
  if (!std::isnormal(scale))
    std::memset(destination, 0, count);
  else if (type == DataType::I8)
    narrowAll<toInt8>(values, count, scale, destination);
  else
    narrowAll<toE4M3>(values, count, scale, destination);
  return scale;
}

bool isSearched(const Encoding &encoding) {
  const auto &[columns, subColumns, scaleType, offsets] = encoding.grouping;
  return offsets && scaleType == DataType::BF16 && subColumns == kBlockCodes &&
         columns <= kMaxSearchedRuns * kBlockCodes;
}

GroupScales searchScales(const Encoding &encoding, const float *values, bool isQuick) {
  const int64_t columns = encoding.grouping.columns, runs = columns / kBlockCodes;
  constexpr uint16_t kNaN = 0x7fc0;
  if (!std::isfinite(2 * largestMagnitude(values, columns)))
    return {.scale = kNaN};
  Lanes scales{}, offsets{};
  if (isQuick) {
    for (int64_t run = 0; run < runs; ++run) {
      offsets[run] = -largestMagnitude(values + run * kBlockCodes, kBlockCodes);
      scales[run] = -2 * offsets[run] / topLevel(encoding);
    }
  } else {
    Search search(values, runs, topLevel(encoding));
    search.run();
    for (int64_t run = 0; run < runs; ++run) {
      scales[run] = search.scaleOf(run);
      offsets[run] = search.offsetOf(run);
    }
  }
  GroupScales found;
  found.scale = factor(scales, found.subScales);
  // Rounding a scale then moves the two ends of its run alike.
  for (int64_t run = 0; run < runs; ++run)
    offsets[run] +=
        (scales[run] - fromBf16(found.scale) * found.subScales[run]) * topLevel(encoding) / 2;
  found.offset = factor(offsets, found.subOffsets);
  return found;
}

void roundToScales(const Encoding &encoding, const GroupScales &scales,
                   const float *__restrict values, uint8_t *__restrict codes, RunScale *runs) {
  const float top = topLevel(encoding);
  for (int64_t run = 0; run < encoding.grouping.columns / kBlockCodes; ++run) {
    const RunScale terms{fromBf16(scales.scale), fromBf16(scales.offset), scales.subScales[run],
                         scales.subOffsets[run]};
    runs = std::fill_n(runs, kBlockCodes / kRunCodes, terms);
    const float inverse = 1 / (terms.scale * terms.subScale),
                offset = terms.offset * terms.subOffset;
    for (int64_t index = run * kBlockCodes; index < (run + 1) * kBlockCodes; ++index)
      codes[index] = toInt8(nearestLevel((values[index] - offset) * inverse, top));
  }
}

void roundToLargest(const Encoding &encoding, const float *__restrict values,
                    uint8_t *__restrict codes, RunScale *runs) {
  const int64_t columns = encoding.grouping.columns;
  const int center = 1 << (bitsOf(encoding.element) - 1);
  const auto limit = static_cast<float>(encoding.isInteger()               ? center - 1
                                        : encoding.element == DataType::F8 ? 448
                                                                           : 6);
  const float exact = largestMagnitude(values, columns) / limit;
  float scale = 0, stored = 0;
  convertFloats(DataType::F32, &exact, encoding.grouping.scaleType, &stored, 1);
  convertFloats(encoding.grouping.scaleType, &stored, DataType::F32, &scale, 1);
  std::fill_n(runs, columns / kRunCodes,
              RunScale{scale, encoding.grouping.offsets ? -scale * center : 0});
  if (!std::isnormal(exact)) {
    std::fill_n(codes, columns, encoding.isInteger() ? center : 0);
  } else if (encoding.isInteger()) {
    for (int64_t index = 0; index < columns; ++index)
      codes[index] = toInt8(values[index] / exact) + center;
  } else {
    (encoding.element == DataType::F8 ? narrowAll<toE4M3> : narrowAll<toE2M1>)(values, columns,
                                                                               exact, codes);
  }
}

} // namespace llmc
