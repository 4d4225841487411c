// A softmax that runs in base 2, for attention and the cross-entropy.
#pragma once

#include "kernels/cuda/Types.cuh"

namespace llmc {

inline constexpr float kLog2E = 1.44269504F, kLn2 = 0.693147181F;

LLMC_DEVICE float fastExp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

/// For a soft cap on values of T. The short form is off by 1e-7 or so, which only f32 would notice.
template <typename T>
LLMC_DEVICE float tanhFor(float value) {
  return kSame<T, float> ? tanhf(value) : 1 - __fdividef(2, fastExp2(2 * kLog2E * value) + 1);
}

/// The soft cap on a head's logits, of which 0 is off. As for any tanhFor, T is the model's type.
template <typename T>
LLMC_DEVICE float capLogit(float logit, float softCap) {
  return softCap == 0 ? logit : softCap * tanhFor<T>(logit * (1 / softCap));
}
/// Its slope, from its result.
LLMC_DEVICE float logitCapSlope(float capped, float softCap) {
  return softCap == 0 ? 1 : 1 - capped * capped * (1 / (softCap * softCap));
}

/// The denominator of a softmax whose terms come a few at a time. A masked term is -infinity.
struct RunningSoftmax {
  /// Finite, so that masked terms alone give weights of 0 and never NaN.
  float peak = -3e38F;
  float total = 0;

  /// Makes room for exponents up to `highest`. Earlier weighted sums must be scaled by the result.
  LLMC_DEVICE float raise(float highest) {
    const float raised = fmaxf(peak, highest), factor = fastExp2(peak - raised);
    peak = raised;
    total *= factor;
    return factor;
  }

  LLMC_DEVICE float weigh(float exponent) {
    const float weight = fastExp2(exponent - peak);
    total += weight;
    return weight;
  }
};

} // namespace llmc
