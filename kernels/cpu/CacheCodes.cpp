// Widens a KV cache of 8-bit codes, a few keys at a time, for the attention that reads f32.
#include "kernels/cpu/AttentionTask.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/CacheCodes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

/// With its exponent in the low bits of an f16's, E4M3 is 2^-8 of itself, subnormals too.
HWY_INLINE Floats loadE4M3Fractions(const int8_t *codes) {
  constexpr hn::FixedTag<int16_t, kLanes> kShorts;
  const auto shorts = hn::PromoteTo(kShorts, hn::LoadU(hn::FixedTag<int8_t, kLanes>(), codes));
  const auto halves = hn::AndNot(hn::Set(kShorts, 0x4000), hn::ShiftLeft<7>(shorts));
  return hn::PromoteTo(kFloats, hn::BitCast(hn::FixedTag<hwy::float16_t, kLanes>(), halves));
}

} // namespace

void widenCodes(const AttentionTask &task, const void *cache, int64_t first, int64_t count,
                float *to, int64_t stride) {
  const int64_t headDim = task.arguments.headDim;
  const bool integers = task.cacheType() == DataType::I8;
  for (int64_t position = first; position < first + count;) {
    const int8_t *page = task.pageOf(cache, position);
    const auto *scales = reinterpret_cast<const hwy::bfloat16_t *>(page + kPageSize * headDim);
    for (int64_t slot = position % kPageSize; slot < kPageSize && position < first + count;
         ++slot, ++position, to += stride) {
      const int8_t *codes = page + slot * headDim;
      const Floats scale = splat(hwy::F32FromBF16(scales[slot]) * (integers ? 1 : 0x1p8F));
      // The last vector of the last slot reaches no further than the page's scales.
      for (int64_t at = 0; at < headDim; at += kLanes)
        store(hn::Mul(integers ? load(codes + at) : loadE4M3Fractions(codes + at), scale), to + at);
    }
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(widenCodes);

void widenCodes(const AttentionTask &task, const void *cache, int64_t first, int64_t count,
                float *to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(widenCodes)(task, cache, first, count, to, stride);
}

} // namespace llmc::cpu
#endif
