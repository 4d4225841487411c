// The gradients' norm and AdamW. A launch takes a table of parameters, each with its own blocks.
#pragma once

#include "kernels/abi/Training.h"
#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

template <int kValue>
struct Count {};

/// A parameter's blocks end at `endBlock`, and start where those of the one before end.
struct TableExtent {
  long long elements, endBlock;
};

/// A block's part of a table.
template <int kThreads>
class TableShare {
public:
  int entry = 0;

  template <typename Entry, int kEntries>
  LLMC_DEVICE explicit TableShare(const Entry (&entries)[kEntries]) {
#pragma unroll 1
    for (int last = kEntries - 1; entry < last;) {
      const int middle = (entry + last) / 2;
      if (entries[middle].extent.endBlock <= blockIdx.x)
        entry = middle + 1;
      else
        last = middle;
    }
    const int firstBlock = entry == 0 ? 0 : static_cast<int>(entries[entry - 1].extent.endBlock);
    elements_ = entries[entry].extent.elements;
    thread_ = (blockIdx.x - firstBlock) * kThreads + threadIndex();
    threads_ = static_cast<int>(entries[entry].extent.endBlock - firstBlock) * kThreads;
  }

  /// Calls `visit(first element, Count<4 or 1>)`.
  template <typename Visit>
  LLMC_DEVICE void forEachElements(Visit visit) const {
    const long long whole = elements_ & ~3LL;
#pragma unroll 1
    for (long long first = 4 * thread_; first < whole; first += 4 * threads_)
      visit(first, Count<4>{});
    if (whole + thread_ < elements_)
      visit(whole + thread_, Count<1>{});
  }

private:
  long long elements_;
  int thread_, threads_;
};

template <int kEntries>
struct SquareSumArguments {
  OptimizerSettings *settings;
  double *byBlock;
  unsigned *counter;
  struct {
    const float *gradient;
    long long copies;
    TableExtent extent;
  } entries[kEntries];
};

/// The last block to finish adds up the blocks' sums, always in the same order.
template <int kThreads, int kEntries>
LLMC_DEVICE void sumSquares(const SquareSumArguments<kEntries> &arguments) {
  const TableShare<kThreads> share(arguments.entries);
  const auto entry = arguments.entries[share.entry];
  followEarlierKernels();
  double sum = 0;
  share.forEachElements([&]<int kCount>(long long first, Count<kCount>) {
    float values[kCount];
    loadFloats(entry.gradient + first, values);
#pragma unroll
    for (const double value : values)
      sum += value * value;
  });
  sum = blockReduce<Sum, kThreads>(sum);
  if (threadIndex() == 0)
    arguments.byBlock[blockIdx.x] = sum / entry.copies;
  if (!arrivesLast(arguments.counter, gridDim.x))
    return;

  sum = 0;
#pragma unroll 8
  for (int block = threadIndex(); block < gridDim.x; block += kThreads)
    sum += arguments.byBlock[block];
  sum = blockReduce<Sum, kThreads>(sum);
  if (threadIndex() == 0)
    arguments.settings->sumOfSquares += sum;
}

template <typename T, int kEntries>
struct AdamWArguments {
  const OptimizerSettings *settings;
  struct {
    T *weight; ///< Null if it is f32, and so its own master.
    float *master, *gradient, *firstMoment, *secondMoment;
    TableExtent extent;
  } entries[kEntries];
};

template <int kThreads, typename T, int kEntries>
LLMC_DEVICE void applyAdamW(const AdamWArguments<T, kEntries> &arguments) {
  const TableShare<kThreads> share(arguments.entries);
  const auto entry = arguments.entries[share.entry];
  followEarlierKernels();
  const OptimizerSettings settings = *arguments.settings;
  const bool finite = isfinite(settings.sumOfSquares);
  const float norm = static_cast<float>(sqrt(settings.sumOfSquares));
  const float clip =
      settings.maxGradientNorm > 0 ? fminf(1, settings.maxGradientNorm / (norm + 1e-6F)) : 1;
  const float decay = 1 - settings.learningRate * settings.weightDecay;
  const float stepSize = settings.learningRate / settings.firstCorrection;
  const float rootScale = 1 / sqrtf(settings.secondCorrection);

  share.forEachElements([&]<int kCount>(long long first, Count<kCount>) {
    if (finite) {
      float weights[kCount], gradients[kCount], means[kCount], squares[kCount];
      loadFloats(entry.master + first, weights);
      loadFloats(entry.gradient + first, gradients);
      loadFloats(entry.firstMoment + first, means);
      loadFloats(entry.secondMoment + first, squares);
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
      storeFloats(entry.master + first, weights);
      storeFloats(entry.firstMoment + first, means);
      storeFloats(entry.secondMoment + first, squares);
      if (entry.weight)
        storeFloats(entry.weight + first, weights);
    }
    const float zeros[kCount] = {};
    storeFloats(entry.gradient + first, zeros);
  });
}

} // namespace llmc
