// The gradients' norm and AdamW. Sizes are arguments, so that all parameters share these kernels.
#pragma once

#include "kernels/abi/Training.h"
#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

template <int kValue>
struct Count {};

/// Shares an array out over the whole grid: calls `visit(first element, Count<4 or 1>)`.
template <int kThreads, typename Visit>
LLMC_DEVICE void forEachElements(long long elements, Visit visit) {
  const long long thread = blockIdx.x * kThreads + threadIndex(), whole = elements & ~3LL;
#pragma unroll 1
  for (long long first = 4 * thread; first < whole; first += 4 * kThreads * gridDim.x)
    visit(first, Count<4>{});
  if (whole + thread < elements)
    visit(whole + thread, Count<1>{});
}

struct SquareSumArguments {
  const float *gradient;
  OptimizerSettings *settings;
  double *byBlock;
  unsigned *counter;
  long long elements, copies;
};

/// The last block to finish adds up the blocks' sums, always in the same order.
template <int kThreads>
LLMC_DEVICE void sumSquares(const SquareSumArguments &arguments) {
  followEarlierKernels();
  double sum = 0;
  forEachElements<kThreads>(arguments.elements, [&]<int kCount>(long long first, Count<kCount>) {
    float values[kCount];
    loadFloats(arguments.gradient + first, values);
#pragma unroll
    for (const double value : values)
      sum += value * value;
  });
  sum = blockReduce<Sum, kThreads>(sum);
  if (threadIndex() == 0)
    arguments.byBlock[blockIdx.x] = sum;
  if (!arrivesLast(arguments.counter, gridDim.x))
    return;

  sum = 0;
  for (int block = threadIndex(); block < gridDim.x; block += kThreads)
    sum += arguments.byBlock[block];
  sum = blockReduce<Sum, kThreads>(sum);
  if (threadIndex() == 0)
    arguments.settings->sumOfSquares += sum / arguments.copies;
}

template <typename T>
struct AdamWArguments {
  T *weight;
  float *master, *gradient, *firstMoment, *secondMoment;
  const OptimizerSettings *settings;
  long long elements;
};

template <int kThreads, typename T>
LLMC_DEVICE void applyAdamW(const AdamWArguments<T> &arguments) {
  followEarlierKernels();
  const OptimizerSettings settings = *arguments.settings;
  const bool finite = isfinite(settings.sumOfSquares);
  const float norm = static_cast<float>(sqrt(settings.sumOfSquares));
  const float clip =
      settings.maxGradientNorm > 0 ? fminf(1, settings.maxGradientNorm / (norm + 1e-6F)) : 1;
  const float decay = 1 - settings.learningRate * settings.weightDecay;
  const float stepSize = settings.learningRate / settings.firstCorrection;
  const float rootScale = 1 / sqrtf(settings.secondCorrection);

  forEachElements<kThreads>(arguments.elements, [&]<int kCount>(long long first, Count<kCount>) {
    if (finite) {
      float weights[kCount], gradients[kCount], means[kCount], squares[kCount];
      loadFloats(arguments.master + first, weights);
      loadFloats(arguments.gradient + first, gradients);
      loadFloats(arguments.firstMoment + first, means);
      loadFloats(arguments.secondMoment + first, squares);
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const float gradient = gradients[index] * clip;
        means[index] += (1 - settings.beta1) * (gradient - means[index]);
        squares[index] =
            settings.beta2 * squares[index] + (1 - settings.beta2) * gradient * gradient;
        weights[index] =
            weights[index] * decay -
            stepSize * means[index] / (sqrtf(squares[index]) * rootScale + settings.epsilon);
      }
      storeFloats(arguments.master + first, weights);
      storeFloats(arguments.firstMoment + first, means);
      storeFloats(arguments.secondMoment + first, squares);
      if constexpr (!kSame<T, float>)
        storeFloats(arguments.weight + first, weights);
    }
    const float zeros[kCount] = {};
    storeFloats(arguments.gradient + first, zeros);
  });
}

} // namespace llmc
