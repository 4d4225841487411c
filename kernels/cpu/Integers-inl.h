// Dot products of the small integers in each 32-bit lane, which Highway 1.0 has no words for.
#if defined(LLMC_CPU_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_INTEGERS_INL_H
#undef LLMC_CPU_INTEGERS_INL_H
#else
#define LLMC_CPU_INTEGERS_INL_H
#endif

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

inline constexpr hn::FixedTag<int32_t, kLanes> kWords;
inline constexpr hn::FixedTag<int16_t, 2 * kLanes> kShorts;
inline constexpr hn::FixedTag<uint8_t, 4 * kLanes> kBytes;
using Words = hn::Vec<hn::FixedTag<int32_t, kLanes>>;

HWY_INLINE Words splatWord(int32_t word) { return hn::Set(kWords, word); }
HWY_INLINE Words loadWords(const uint8_t *from) {
  return hn::BitCast(kWords, hn::LoadU(kBytes, from));
}

/// The bits of `mask` after a shift to the right, or to the left if `shift` is negative.
HWY_INLINE Words bitsAt(Words words, int shift, int32_t mask) {
  const auto bits = hn::BitCast(kBits, words);
  const auto moved = shift >= 0 ? hn::ShiftRightSame(bits, shift) : hn::ShiftLeftSame(bits, -shift);
  return hn::And(hn::BitCast(kWords, moved), splatWord(mask));
}

HWY_INLINE Words splatByte(int byte) {
  return hn::BitCast(kWords, hn::Set(kBytes, static_cast<uint8_t>(byte)));
}

HWY_INLINE Words addBytes(Words left, Words right) {
  return hn::BitCast(kWords, hn::Add(hn::BitCast(kBytes, left), hn::BitCast(kBytes, right)));
}

HWY_INLINE Words addShorts(Words left, Words right) {
  return hn::BitCast(kWords, hn::Add(hn::BitCast(kShorts, left), hn::BitCast(kShorts, right)));
}

#if HWY_TARGET <= HWY_AVX2
/// Keeps the compiler from regrouping a chain of additions, which would spill its terms.
HWY_INLINE Words pinned(Words words) {
  asm("" : "+v"(words.raw));
  return words;
}

// addByteDots() is VNNI's. It is written out, so that the rest of a kernel is compiled without.
#if HWY_TARGET <= HWY_AVX3
HWY_INLINE Words dotBytePairs(Words levels, Words inputs) {
  return Words{_mm512_maddubs_epi16(levels.raw, inputs.raw)};
}
HWY_INLINE Words dotShorts(Words left, Words right) {
  return Words{_mm512_madd_epi16(left.raw, right.raw)};
}
HWY_INLINE Words addByteDots(Words sums, Words levels, Words inputs) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(levels.raw), "v"(inputs.raw));
  return sums;
}
#else
HWY_INLINE Words dotBytePairs(Words levels, Words inputs) {
  return Words{_mm256_maddubs_epi16(levels.raw, inputs.raw)};
}
HWY_INLINE Words dotShorts(Words left, Words right) {
  return Words{_mm256_madd_epi16(left.raw, right.raw)};
}
HWY_INLINE Words addByteDots(Words sums, Words levels, Words inputs) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(levels.raw), "x"(inputs.raw));
  return sums;
}
#endif

/// Adds the dot product of a lane's unsigned `levels` and signed `inputs` to `sums`. Products of
/// bytes wait in the 16-bit `pairs` until `endsRun`, which must come before those can overflow.
template <bool kIsWide>
HWY_INLINE void addDotsWithoutVnni(Words &sums, Words &pairs, Words levels, Words inputs,
                                   bool endsRun) {
  if constexpr (kIsWide) {
    sums = pinned(hn::Add(sums, dotShorts(levels, inputs)));
  } else {
    pairs = pinned(addShorts(pairs, dotBytePairs(levels, inputs)));
    if (endsRun) {
      sums = hn::Add(sums, dotShorts(pairs, splatWord(0x00010001)));
      pairs = hn::Zero(kWords);
    }
  }
}
#endif

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
