// Reads the strips of kernels/abi/Encoding.h. A lane is a row of the weight, so a column of the
// result.
#if defined(LLMC_CPU_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_STRIPS_INL_H
#undef LLMC_CPU_STRIPS_INL_H
#else
#define LLMC_CPU_STRIPS_INL_H
#endif

#include "kernels/abi/Encoding.h"
#include "kernels/cpu/Integers-inl.h"

#include <utility>

// Inlined, the portable code would be three times the size of the rest.
#undef LLMC_STRIP_INLINE
#if HWY_TARGET <= HWY_AVX2
#define LLMC_STRIP_INLINE HWY_INLINE
#else
#define LLMC_STRIP_INLINE HWY_NOINLINE
#endif

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

inline constexpr int kStripVectors = kStripRows / kLanes;

/// Twice an E2M1 number is whole, and this much more is not negative.
inline constexpr int kE2M1Center = 12;

/// The unsigned levels of a block's columns 4 quad to 4 quad + 3, or the bits of E4M3.
template <DataType kElement>
LLMC_STRIP_INLINE Words quadOf(const uint8_t *block, int vector, int quad) {
  const auto plane = [&](int number) HWY_ATTR {
    return loadWords(block + number * StripLayout::kPlaneBytes + vector * 4 * kLanes);
  };
  if constexpr (bitsOf(kElement) == 8)
    return plane(quad);
  const Words low = bitsAt(plane(quad / 2), quad % 2 * 4, 0x0f0f0f0f);
  if constexpr (kElement == DataType::I5)
    return hn::Or(low, bitsAt(plane(4), quad - 4, 0x10101010));
  if constexpr (kElement == DataType::I6)
    return hn::Or(low, bitsAt(plane(4 + quad / 4), quad % 4 * 2 - 4, 0x30303030));
  if constexpr (kElement == DataType::F4) {
    alignas(16) static constexpr uint8_t kLevels[] = {12, 13, 14, 15, 16, 18, 20, 24,
                                                      12, 11, 10, 9,  8,  6,  4,  0};
    return hn::BitCast(
        kWords, hn::TableLookupBytes(hn::LoadDup128(kBytes, kLevels), hn::BitCast(kBytes, low)));
  }
  return low;
}

/// Byte `place` of each lane of a quad, as the number that the scale multiplies.
template <DataType kElement>
LLMC_STRIP_INLINE Floats levelOf(Words quad, int place) {
  if constexpr (kElement != DataType::F8)
    return hn::ConvertTo(kFloats, bitsAt(quad, 8 * place, 0xff));
  // Read as a normal number, a subnormal one is too large, and then the second of these is right.
  const Floats normal =
      hn::BitCast(kFloats, hn::Add(bitsAt(quad, 8 * place - 20, 0x7f << 20), splatWord(120 << 23)));
  return hn::Or(hn::Min(normal, hn::MulSub(normal, splat(2), splat(0x1p-6F))),
                hn::BitCast(kFloats, bitsAt(quad, 8 * place - 24, INT32_MIN)));
}

/// Only 6-bit codes can change their scale in the middle of a block.
constexpr int runsInBlock(int64_t bits) { return bits == 6 ? 2 : 1; }

/// Over a run of columns, a weight is scale * level + bias.
struct RunTerms {
  Floats scale[kStripVectors], bias[kStripVectors];
};

/// Walks the blocks of a strip in order, or those of kStrips strips that are `apart` bytes apart.
template <DataType kElement, int kStrips = 1>
class StripReader {
public:
  static constexpr int kRuns = runsInBlock(bitsOf(kElement));

  HWY_INLINE StripReader(const Grouping &grouping, const StripLayout &layout, const uint8_t *strip,
                         int64_t firstBlock, int64_t apart = 0)
      : grouping_(grouping), blocksInGroup_(grouping.columns / kBlockCodes), apart_(apart),
        offsetsAfter_(layout.offsetsAt),
        subOffsetsAfter_(grouping.offsets ? layout.subOffsetsAt - layout.subScalesAt : 0),
        group_(strip + firstBlock / blocksInGroup_ * groupBytes()),
        subScales_(strip + layout.subScalesAt + (firstBlock - 1) * subBytes()),
        codes_(strip + layout.codesAt + firstBlock * layout.blockBytes) {
    enterGroup();
    blocksLeft_ -= firstBlock % blocksInGroup_;
  }

  /// Moves to the next block, and returns its codes in the first strip.
  HWY_INLINE const uint8_t *advance() {
    if (blocksLeft_ == 0)
      enterGroup();
    --blocksLeft_;
    subScales_ += subBytes();
    return std::exchange(codes_, codes_ + bitsOf(kElement) * StripLayout::kPlaneBytes);
  }

  /// Those of that block. `hasSubScales` is the grouping's, and may be a constant.
  HWY_INLINE void readTerms(int strip, bool hasSubScales, RunTerms (&terms)[kRuns]) const {
    HWY_UNROLL(2)
    for (int run = 0; run < kRuns; ++run) {
      terms[run] = terms_[strip];
      if (!hasSubScales)
        continue;
      const auto *sub = reinterpret_cast<const int8_t *>(subScales_) + strip * apart_ +
                        run * (subBytes() - kStripRows);
      HWY_UNROLL(4)
      for (int vector = 0; vector < kStripVectors; ++vector) {
        Floats &scale = terms[run].scale[vector], &bias = terms[run].bias[vector];
        scale = hn::Mul(scale, load(sub + vector * kLanes));
        bias = hn::Mul(bias, load(sub + subOffsetsAfter_ + vector * kLanes));
      }
    }
  }

  /// Both of those, for one strip.
  LLMC_STRIP_INLINE const uint8_t *next(RunTerms (&terms)[kRuns]) {
    const uint8_t *codes = advance();
    readTerms(0, grouping_.subColumns > 0, terms);
    return codes;
  }

private:
  int64_t groupBytes() const { return kStripRows * (grouping_.scaleType == DataType::F32 ? 4 : 2); }
  int64_t subBytes() const {
    return kRuns > 1 && grouping_.subColumns == kBlockCodes / 2 ? 2 * kStripRows : kStripRows;
  }

  LLMC_STRIP_INLINE Floats loadScale(const uint8_t *scales, int vector) const {
    if (grouping_.scaleType == DataType::F16)
      return load(reinterpret_cast<const hwy::float16_t *>(scales) + vector * kLanes);
    if (grouping_.scaleType == DataType::BF16)
      return load(reinterpret_cast<const hwy::bfloat16_t *>(scales) + vector * kLanes);
    return load(reinterpret_cast<const float *>(scales) + vector * kLanes);
  }

  LLMC_STRIP_INLINE void enterGroup() {
    constexpr bool kIsE2M1 = kElement == DataType::F4;
    constexpr float kCenter = kIsE2M1 ? kE2M1Center : Encoding{kElement}.center();
    HWY_UNROLL(16)
    for (int index = 0; index < kStrips * kStripVectors; ++index) {
      const int strip = index / kStripVectors, vector = index % kStripVectors;
      const uint8_t *group = group_ + strip * apart_;
      const Floats scale = hn::Mul(loadScale(group, vector), splat(kIsE2M1 ? 0.5F : 1));
      terms_[strip].scale[vector] = scale;
      terms_[strip].bias[vector] = grouping_.offsets ? loadScale(group + offsetsAfter_, vector)
                                                     : hn::Mul(scale, splat(-kCenter));
    }
    group_ += groupBytes();
    blocksLeft_ = blocksInGroup_;
  }

  RunTerms terms_[kStrips]; ///< Of the group.
  Grouping grouping_;
  int64_t blocksInGroup_, blocksLeft_ = 0, apart_, offsetsAfter_, subOffsetsAfter_;
  const uint8_t *group_, *subScales_, *codes_;
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
