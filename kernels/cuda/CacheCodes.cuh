// Reading a KV cache of 8-bit codes. Keys and values become the activations' type, in registers.
#pragma once

#include "kernels/cuda/Attention.cuh"

namespace llmc {

/// Eight neighbouring dimensions of a head, which become one Vector of a 16-bit type.
struct CodeRun {
  unsigned words[2];
};

/// Code `index` of a word times `scale`, which is exact. Every GPU has these instructions, and they
/// are faster than `cvt` from an integer.
template <CacheCodes kCodes>
LLMC_DEVICE float decodeByte(unsigned word, int index, float scale) {
  if constexpr (kCodes == CacheCodes::Int8) {
    const unsigned raised = __byte_perm(word ^ 0x80808080U, 0x47000000U, 0x7404 + 16 * index);
    return fmaf(__uint_as_float(raised), scale, -(0x1p15F + 128) * scale);
  } else { // With its exponent in the low bits of an f16's, E4M3 is 2^-8 of itself.
    const unsigned bytes = __byte_perm(word, 0, index < 2 ? 0x1404 : 0x3424);
    const float2 pair = unpackPair<f16>((bytes & 0x80008000U) | (bytes >> 1 & 0x3f803f80U));
    return (index % 2 == 0 ? pair.x : pair.y) * (scale * 0x1p8F);
  }
}

template <CacheCodes kCodes, typename T>
LLMC_DEVICE Vector decodeRun(const CodeRun &run, float scale) {
  float values[8];
#pragma unroll
  for (int index = 0; index < 8; ++index)
    values[index] = decodeByte<kCodes>(run.words[index / 4], index % 4, scale);
  return pack<T>(values);
}

/// One KV head of one page: see cachedHeadBytes() in kernels/abi/Encoding.h.
template <AttentionShape kShape>
struct CodedPage {
  const void *start;

  LLMC_DEVICE const unsigned char *codesOf(int slot) const {
    return static_cast<const unsigned char *>(start) + slot * kShape.headDim;
  }
  LLMC_DEVICE float scaleOf(int slot) const {
    bf16 scale;
    asm volatile("ld.global.u16 %0, [%1];"
                 : "=h"(scale.bits)
                 : "l"(codesOf(kPageSize) + slot * sizeof(bf16))
                 : "memory");
    return toFloat(scale);
  }
  /// `dim` and the head size are multiples of 8.
  LLMC_DEVICE CodeRun runAt(int slot, int dim) const {
    CodeRun run;
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(run.words[0]), "=r"(run.words[1])
                 : "l"(codesOf(slot) + dim)
                 : "memory");
    return run;
  }
};

} // namespace llmc
