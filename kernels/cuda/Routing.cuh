// Picks each token's experts. An expert's assignment is the number of experts that beat it.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

struct RoutingShape {
  int experts, chosen, threads;
  bool renormalize;
};

struct RoutingArguments {
  const float *logits; ///< [rows, experts]
  float *weights;      ///< [rows, chosen]
  int *experts;        ///< [rows, chosen]
};

template <RoutingShape kShape>
LLMC_DEVICE void routeToken(const RoutingArguments &arguments, size_t row) {
  constexpr int kExperts = kShape.experts, kThreads = kShape.threads;
  __shared__ float logits[kExperts];
  __shared__ int chosen[kShape.chosen];

  float best = -infinity();
  for (int expert = threadIndex(); expert < kExperts; expert += kThreads) {
    // A NaN becomes -infinity, which keeps the order total and so the assignments distinct.
    logits[expert] = fmaxf(arguments.logits[row * kExperts + expert], -infinity());
    best = fmaxf(best, logits[expert]);
  }
  best = blockReduce<Max, kThreads>(best);

  float total = 0;
  for (int expert = threadIndex(); expert < kExperts; expert += kThreads) {
    const float logit = logits[expert];
    int assignment = 0;
#pragma unroll 8
    for (int other = 0; other < kExperts; ++other)
      assignment += other < expert ? logits[other] >= logit : logits[other] > logit;
    if (assignment < kShape.chosen)
      chosen[assignment] = expert;
    if (assignment < kShape.chosen || !kShape.renormalize)
      total += expf(logit - best);
  }
  total = blockReduce<Sum, kThreads>(total);

  for (int assignment = threadIndex(); assignment < kShape.chosen; assignment += kThreads) {
    arguments.experts[row * kShape.chosen + assignment] = chosen[assignment];
    arguments.weights[row * kShape.chosen + assignment] =
        expf(logits[chosen[assignment]] - best) / total;
  }
}

/// Grid: rows.
template <RoutingShape kShape>
LLMC_DEVICE void routeTokens(const RoutingArguments &arguments) {
  followEarlierKernels();
  routeToken<kShape>(arguments, blockIdx.x);
}

} // namespace llmc
