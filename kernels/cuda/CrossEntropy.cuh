// The log-probability of each target in a chunk of logits, and the logits' gradient.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"
#include "kernels/cuda/Softmax.cuh"

namespace llmc {

struct CrossEntropyShape {
  int vocabulary;
  int stride; ///< Of both arrays' rows: a multiple of 4. Nothing past the vocabulary is touched.
  int threads;
  float softCap;
  bool differentiates;
};

template <typename T>
struct CrossEntropyArguments {
  const float *logits; ///< [rows in the chunk, stride]
  T *gradient;         ///< Likewise. May be the logits' memory if T is float.
  const int *targets;  ///< For the whole step, like the next two.
  const float *lossWeights;
  float *logprobs;
  long long rows, firstRow;
};

/// Calls `visit(first token, logits)` on this thread's part of a row, with 4 logits or with 1.
template <CrossEntropyShape kShape, bool kBackwards, typename Visit>
LLMC_DEVICE void forEachLogits(const float *row, Visit visit) {
  constexpr int kInFlight = 4, kWhole = kShape.vocabulary / 4 * 4;
  constexpr int kSweep = 4 * kShape.threads, kRounds = ceilDiv(kWhole, kInFlight * kSweep);
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const int first =
        (kBackwards ? kRounds - 1 - round : round) * kInFlight * kSweep + 4 * threadIndex();
    float logits[kInFlight][4];
#pragma unroll
    for (int load = 0; load < kInFlight; ++load)
      if (first + load * kSweep < kWhole)
        loadFloats(row + first + load * kSweep, logits[load]);
#pragma unroll
    for (int load = 0; load < kInFlight; ++load)
      if (first + load * kSweep < kWhole)
        visit(first + load * kSweep, logits[load]);
  }
  if (const int token = kWhole + threadIndex(); token < kShape.vocabulary) {
    float logit[] = {row[token]};
    visit(token, logit);
  }
}

/// Grid: the rows of a whole chunk.
template <CrossEntropyShape kShape, typename T>
LLMC_DEVICE void crossEntropy(const CrossEntropyArguments<T> &arguments) {
  const long long row = arguments.firstRow + blockIdx.x;
  const float *logits = arguments.logits + size_t(blockIdx.x) * kShape.stride;
  T *gradient = arguments.gradient + size_t(blockIdx.x) * kShape.stride;
  followEarlierKernels();
  if (row >= arguments.rows)
    return;

  const float lossWeight = arguments.lossWeights[row];
  if (lossWeight == 0) {
    if (threadIndex() == 0)
      arguments.logprobs[row] = 0;
    if constexpr (kShape.differentiates)
      for (int token = threadIndex(); token < kShape.vocabulary; token += kShape.threads)
        gradient[token] = T{};
    return;
  }

  const auto cap = [](float logit) { return capLogit<T>(logit, kShape.softCap); };
  // Logits may be far from 0, so the peak is taken off before they are scaled to base 2.
  const auto relativeWeight = [](float logit, float peak) {
    return fastExp2((logit - peak) * kLog2E);
  };
  const int target = clamp(arguments.targets[row], 0, kShape.vocabulary - 1);
  const float targetLogit = cap(logits[target]);

  float peak = -3e38F, total = 0;
  forEachLogits<kShape, false>(logits, [&]<int kCount>(int, float (&some)[kCount]) {
    const float before = peak;
#pragma unroll
    for (float &logit : some) {
      logit = cap(logit);
      peak = fmaxf(peak, logit);
    }
    total *= relativeWeight(before, peak);
#pragma unroll
    for (const float logit : some)
      total += relativeWeight(logit, peak);
  });
  const float rowPeak = blockReduce<Max, kShape.threads>(peak);
  total = blockReduce<Sum, kShape.threads>(total * relativeWeight(peak, rowPeak));
  if (threadIndex() == 0)
    arguments.logprobs[row] = targetLogit - rowPeak - logf(total);

  if constexpr (kShape.differentiates) {
    const float scale = lossWeight / total;
    // Backwards, to begin with what is likeliest to be still in the cache.
    forEachLogits<kShape, true>(logits, [&]<int kCount>(int first, float (&some)[kCount]) {
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const float logit = cap(some[index]);
        some[index] =
            scale * relativeWeight(logit, rowPeak) - (first + index == target ? lossWeight : 0);
        some[index] *= logitCapSlope(logit, kShape.softCap);
      }
      storeFloats(gradient + first, some);
    });
  }
}

} // namespace llmc
