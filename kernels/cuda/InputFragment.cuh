// Four neighbours of a row in each lane, as the tensor cores' B operand, without any rounding.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

template <typename T>
struct InputFragment {
  using Factor = T; ///< The type of both operands.
  FragmentB b;

  LLMC_DEVICE static InputFragment ofFour(const T *four) {
    const uint2 words = *reinterpret_cast<const uint2 *>(four);
    return {{words.x, words.y}};
  }
  /// The calls for both halves share one load.
  LLMC_DEVICE static InputFragment ofEight(const T *eight, int half) {
    const uint4 words = *reinterpret_cast<const uint4 *>(eight);
    return {{half ? words.z : words.x, half ? words.w : words.y}};
  }
  /// The A operand that sums the input.
  LLMC_DEVICE static FragmentA ones() {
    constexpr unsigned kPair = kSame<T, bf16> ? 0x3f803f80U : 0x3c003c00U;
    return {kPair, kPair, kPair, kPair};
  }
  LLMC_DEVICE void multiplyInto(float (&sums)[4], const FragmentA &a) const {
    multiplyAdd<T>(sums, a, b);
  }
};

/// The 24 bits of an f32 are exactly the sum of three bf16.
template <>
struct InputFragment<float> {
  using Factor = bf16;
  FragmentB parts[3]; ///< The largest first.

  LLMC_DEVICE static InputFragment ofFour(const float *four) {
    const float4 loaded = *reinterpret_cast<const float4 *>(four);
    float rest[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    InputFragment fragment;
#pragma unroll
    for (FragmentB &part : fragment.parts)
#pragma unroll
      for (int word = 0; word < 2; ++word) {
        float *pair = rest + 2 * word;
        part.words[word] = __byte_perm(__float_as_uint(pair[0]), __float_as_uint(pair[1]), 0x7632);
        pair[0] -= unpackPair<bf16>(part.words[word]).x;
        pair[1] -= unpackPair<bf16>(part.words[word]).y;
      }
    return fragment;
  }
  LLMC_DEVICE static InputFragment ofEight(const float *eight, int half) {
    return ofFour(eight + 4 * half);
  }
  LLMC_DEVICE static FragmentA ones() { return InputFragment<bf16>::ones(); }
  LLMC_DEVICE void multiplyInto(float (&sums)[4], const FragmentA &a) const {
#pragma unroll
    for (int part = 2; part >= 0; --part)
      multiplyAdd<bf16>(sums, a, parts[part]);
  }
};

} // namespace llmc
