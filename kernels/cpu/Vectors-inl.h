// Vector types, and the loads that widen stored numbers. Compiled once for each instruction set.
#if defined(LLMC_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_VECTORS_INL_H
#undef LLMC_CPU_VECTORS_INL_H
#else
#define LLMC_CPU_VECTORS_INL_H
#endif

#include "kernels/abi/DataType.h"
#include "kernels/cpu/Prefetch.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <numbers>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Tiles are arrays of vectors, which needs a size that the compiler knows.
inline constexpr int64_t kLanes = HWY_TARGET <= HWY_AVX3 ? 16 : HWY_TARGET == HWY_AVX2 ? 8 : 4;
inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3;
inline constexpr hn::FixedTag<float, kLanes> kFloats;
inline constexpr hn::FixedTag<uint32_t, kLanes> kBits;
using Floats = hn::Vec<hn::FixedTag<float, kLanes>>;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename Stored>
inline constexpr bool kIsBf16 = std::is_same_v<Stored, hwy::bfloat16_t>;

/// Calls `body` with `data` as a pointer to its stored type.
template <typename Body>
HWY_INLINE void withStoredType(DataType type, const void *data, const Body &body) {
  if (type == DataType::BF16)
    body(static_cast<const hwy::bfloat16_t *>(data));
  else if (type == DataType::F16)
    body(static_cast<const hwy::float16_t *>(data));
  else
    body(static_cast<const float *>(data));
}

/// The same for a weight of the forward pass, which may be int8. Its scales are not applied.
template <typename Body>
HWY_INLINE void withWeightType(DataType type, const void *data, const Body &body) {
  if (type == DataType::I8)
    body(static_cast<const int8_t *>(data));
  else
    withStoredType(type, data, body);
}

/// Calls `body` with `count`, from 1 to kMost, as a std::integral_constant.
template <int kMost, typename Body>
HWY_INLINE void withConstant(int64_t count, const Body &body) {
  if (count == kMost)
    body(std::integral_constant<int, kMost>());
  else if constexpr (kMost > 1)
    withConstant<kMost - 1>(count, body);
}

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE void store(Floats values, float *to) { hn::StoreU(values, kFloats, to); }
HWY_INLINE float sumOf(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float maxOf(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

template <typename Stored>
HWY_INLINE Floats load(const Stored *from) {
  if constexpr (std::is_same_v<Stored, float>)
    return hn::LoadU(kFloats, from);
  else if constexpr (std::is_same_v<Stored, int8_t>)
    return hn::ConvertTo(kFloats, hn::PromoteTo(hn::FixedTag<int32_t, kLanes>(),
                                                hn::LoadU(hn::FixedTag<int8_t, kLanes>(), from)));
  else
    return hn::PromoteTo(kFloats, hn::LoadU(hn::FixedTag<Stored, kLanes>(), from));
}

/// Reads at most `count` numbers. The other lanes are `filler`.
HWY_INLINE Floats loadUpTo(const float *from, int64_t count, float filler) {
  if (HWY_LIKELY(count >= kLanes))
    return load(from);
  float lanes[kLanes];
  store(splat(filler), lanes);
  std::memcpy(lanes, from, count * sizeof(float));
  return load(lanes);
}

/// The same for any stored type, filled up with zeros.
template <typename Stored>
HWY_INLINE Floats loadUpTo(const Stored *from, int64_t count) {
  if (HWY_LIKELY(count >= kLanes))
    return load(from);
  Stored lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(Stored));
  return load(lanes);
}

HWY_INLINE void storeUpTo(Floats values, float *to, int64_t count) {
  if (HWY_LIKELY(count >= kLanes)) {
    store(values, to);
    return;
  }
  float lanes[kLanes];
  store(values, lanes);
  std::memcpy(to, lanes, count * sizeof(float));
}

/// Each round moves one bit of an element's lane number into its vector number.
HWY_INLINE void transpose(Floats (&square)[kLanes]) {
  HWY_UNROLL(4)
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Floats dealt[kLanes];
    HWY_UNROLL(8)
    for (int64_t pair = 0; pair < kLanes / 2; ++pair) {
      dealt[pair] = hn::ConcatEven(kFloats, square[2 * pair + 1], square[2 * pair]);
      dealt[pair + kLanes / 2] = hn::ConcatOdd(kFloats, square[2 * pair + 1], square[2 * pair]);
    }
    HWY_UNROLL(16)
    for (int64_t index = 0; index < kLanes; ++index)
      square[index] = dealt[index];
  }
}

/// Writes kLanes rows, `stride` apart, that hold the columns of `rows` from `first` on. Those past
/// `count` are zeros.
HWY_INLINE void transposeRows(const float *const (&rows)[kLanes], int64_t first, int64_t count,
                              float *to, int64_t stride) {
  Floats square[kLanes];
  if (HWY_LIKELY(count >= kLanes)) {
    HWY_UNROLL(16)
    for (int64_t index = 0; index < kLanes; ++index)
      square[index] = load(rows[index] + first);
  } else {
    float edge[kLanes * kLanes] = {};
    for (int64_t index = 0; index < kLanes; ++index)
      std::copy_n(rows[index] + first, count, edge + index * kLanes);
    HWY_UNROLL(16)
    for (int64_t index = 0; index < kLanes; ++index)
      square[index] = load(edge + index * kLanes);
  }
  transpose(square);
  HWY_UNROLL(16)
  for (int64_t index = 0; index < kLanes; ++index)
    store(square[index], to + index * stride);
}

// A span is two vectors' worth of stored numbers. The cheapest way to widen bf16 yields a span's
// even places and then its odd ones, so whatever meets bf16 is put in that "span order" too.
inline constexpr int64_t kSpan = 2 * kLanes;

/// The last, partial span of a row, filled up with zeros.
template <typename Stored>
struct PaddedSpan {
  Stored values[kSpan] = {};
  void fill(const Stored *from, int64_t count) {
    std::memcpy(values, from, count * sizeof(Stored));
  }
};

/// The first or the second bf16 of each lane.
HWY_INLINE Floats widenPacked(Floats packed, int half) {
  const auto bits = hn::BitCast(kBits, packed);
  return hn::BitCast(kFloats, half == 0 ? hn::ShiftLeft<16>(bits)
                                        : hn::And(bits, hn::Set(kBits, 0xffff0000U)));
}

HWY_INLINE Floats loadPacked(const hwy::bfloat16_t *span) {
  const auto *bytes = reinterpret_cast<const uint8_t *>(span);
  return hn::BitCast(kFloats, hn::LoadU(hn::FixedTag<uint8_t, 4 * kLanes>(), bytes));
}

template <typename Stored>
HWY_INLINE Floats loadHalfSpan(const Stored *span, int half) {
  if constexpr (kIsBf16<Stored>)
    return widenPacked(loadPacked(span), half);
  else
    return load(span + half * kLanes);
}

/// Pads `count` numbers with zeros to whole spans, and puts them in the span order of `type`.
HWY_INLINE void toSpanOrder(DataType type, float *values, int64_t count) {
  std::fill(values + count, values + roundUp(count, kSpan), 0.0F);
  if (type != DataType::BF16)
    return;
  for (float *span = values; span < values + count; span += kSpan) {
    const Floats low = load(span), high = load(span + kLanes);
    store(hn::ConcatEven(kFloats, high, low), span);
    store(hn::ConcatOdd(kFloats, high, low), span + kLanes);
  }
}

/// Undoes toSpanOrder().
template <typename Stored>
HWY_INLINE void fromSpanOrder(float *values, int64_t count) {
  for (float *span = values; kIsBf16<Stored> && span < values + count; span += kSpan)
    hn::StoreInterleaved2(load(span), load(span + kLanes), kFloats, span);
}

/// exp(x) for x <= 0, to three units in the last place, in half the instructions of Highway's.
/// Results below 1e-26 are 0, since subnormals are a hundred times slower.
HWY_INLINE Floats expOfNonPositive(Floats x) {
  // x = n ln 2 + rest. Adding this rounds n, and leaves the exponent of 2^n in the lowest bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  constexpr float kLn2High = 0x1.62ep-1F, kLn2Low = std::numbers::ln2 - kLn2High;
  const Floats rest = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));

  Floats series = splat(1.0F / 720);
  HWY_UNROLL(6)
  for (const float coefficient : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, rest, splat(coefficient));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kBits, rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-60)), hn::Mul(series, power));
}

HWY_INLINE Floats softCapped(Floats scores, float cap) {
  return hn::Mul(splat(cap), hn::Tanh(kFloats, hn::Mul(scores, splat(1 / cap))));
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
