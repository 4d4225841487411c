// Weights in 8 bits, and how they are widened. Every value is exact in f32, bf16 and f16, so a
// matmul widens, sums as usual, and multiplies each sum by its column's scale.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

struct int8 {
  signed char bits;
};
/// E4M3.
struct fp8 {
  unsigned char bits;
};

template <typename Weight>
inline constexpr bool kQuantized = sizeof(Weight) == 1;

/// They follow the weights, at scalesOffset() of kernels/abi/DataType.h.
template <typename Weight>
LLMC_DEVICE const float *scalesOf(const Weight *weights, size_t rows, size_t sizeK) {
  return reinterpret_cast<const float *>(weights + (rows * sizeK + 255) / 256 * 256);
}

/// The lower or the upper two weights of a word, as a pair of the 16-bit type T. Integers are put
/// in the mantissa of a constant, which is then taken away: `cvt` would be too slow for memory.
template <typename T, typename Weight>
LLMC_DEVICE unsigned widenPair(unsigned word, int half) {
  unsigned pair;
  if constexpr (kSame<Weight, fp8>) {
    const auto bytes = static_cast<unsigned short>(word >> 16 * half);
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
    if constexpr (kSame<T, bf16>)
      pair = packPair<bf16>(unpackPair<f16>(pair).x, unpackPair<f16>(pair).y);
  } else if constexpr (kSame<T, f16>) { // (1024 + 128 + weight) - 1152
    const unsigned raised = __byte_perm(word ^ 0x80808080U, 0x64, half ? 0x4342 : 0x4140);
    asm("sub.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(raised), "r"(0x64806480U));
  } else { // The mantissa has room for 7 bits: (128 + those) - (128, or 256 if the sign is set)
    const unsigned bytes = __byte_perm(word, 0x43, half ? 0x4342 : 0x4140);
    asm("fma.rn.bf16x2 %0, %1, %2, %3;"
        : "=r"(pair)
        : "r"(bytes & 0xff80ff80U), "r"(0xbf80bf80U), "r"(bytes & 0xff7fff7fU));
  }
  return pair;
}

/// Like unpack(), for 8-bit types too.
template <typename Weight>
LLMC_DEVICE void unpackWeights(const Vector &vector, float *values) {
  if constexpr (kSame<Weight, int8>) {
#pragma unroll
    for (int index = 0; index < 16; ++index) {
      const unsigned word = vector.words[index / 4] ^ 0x80808080U;
      values[index] =
          __uint_as_float(__byte_perm(word, 0x4b000000U, 0x7440 + index % 4)) - (0x1p23F + 128);
    }
  } else if constexpr (kSame<Weight, fp8>) {
#pragma unroll
    for (int index = 0; index < 16; index += 2) {
      const float2 pair =
          unpackPair<f16>(widenPair<f16, fp8>(vector.words[index / 4], index / 2 % 2));
      values[index] = pair.x;
      values[index + 1] = pair.y;
    }
  } else {
    unpack<Weight>(vector, values);
  }
}

struct WidenShape {
  int rows, sizeK, threads;
};

template <typename T, typename Weight>
struct WidenArguments {
  const Weight *weight;
  T *widened; ///< [rows, K]
};

/// For kernels that take no 8-bit weights. Only f32 gets the scales too: 16 bits would round.
/// Grid: a thread for each Vector of weights.
template <WidenShape kShape, typename T, typename Weight>
LLMC_DEVICE void widenWeights(const WidenArguments<T, Weight> &arguments) {
  constexpr int kWidth = kVectorWidth<Weight>;
  const size_t start = (size_t{blockIdx.x} * kShape.threads + threadIndex()) * kWidth;
  const bool inside = start < size_t(kShape.rows) * kShape.sizeK;
  releaseNextKernel();
  const Vector weights = inside ? streamVector(arguments.weight + start) : Vector{};
  waitForEarlierKernels();
  if (!inside)
    return;

  float values[kWidth];
  unpackWeights<Weight>(weights, values);
  if constexpr (kSame<T, float>) {
    const float scale = scalesOf(arguments.weight, kShape.rows, kShape.sizeK)[start / kShape.sizeK];
#pragma unroll
    for (float &value : values)
      value *= scale;
  }
#pragma unroll
  for (int index = 0; index < kWidth; index += kVectorWidth<T>)
    storeVector(arguments.widened + start + index, pack<T>(values + index));
}

} // namespace llmc
