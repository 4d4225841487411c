// Attention to parts of a context, and how their results are merged.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Softmax.cuh"

namespace llmc {

/// One head's attention to a part of the context, not yet divided by the softmax's total.
template <int kHeadDim>
struct alignas(16) PartialAttention {
  float values[roundUp(kHeadDim, 4)];
  float peak, total;
};

/// Four dimensions of a head, merged from partial results by log-sum-exp.
struct MergedQuad {
  RunningSoftmax softmax;
  float values[4] = {};

  template <int kHeadDim>
  LLMC_DEVICE void absorb(const PartialAttention<kHeadDim> &partial, int dim) {
    const RunningSoftmax other = {partial.peak, partial.total};
    const float4 loaded = *reinterpret_cast<const float4 *>(&partial.values[dim]);
    const float otherValues[] = {loaded.x, loaded.y, loaded.z, loaded.w};
    const float factor = softmax.raise(other.peak), weight = fastExp2(other.peak - softmax.peak);
    softmax.total += other.total * weight;
#pragma unroll
    for (int index = 0; index < 4; ++index)
      values[index] = values[index] * factor + otherValues[index] * weight;
  }

  template <int kHeadDim>
  LLMC_DEVICE void save(PartialAttention<kHeadDim> &partial, int dim) const {
    storeVector(&partial.values[dim], pack<float>(values));
    if (dim == 0) {
      partial.peak = softmax.peak;
      partial.total = softmax.total;
    }
  }

  template <int kHeadDim, typename T>
  LLMC_DEVICE void finish(T *head, int dim) const {
    const float scale = __fdividef(1, softmax.total);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      if (kHeadDim % 4 == 0 || dim + index < kHeadDim)
        head[dim + index] = fromFloat<T>(values[index] * scale);
  }
};

} // namespace llmc
