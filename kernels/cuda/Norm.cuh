// RMS and layer norms of a row that a block holds in registers.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

enum class NormKind { None, Rms, Layer };

struct Norm {
  NormKind kind = NormKind::None;
  float epsilon = 0;
  float gainOffset = 0;
};

/// A thread's share of a row: every kThreads-th piece of kWidth elements. Pieces past the row's
/// end hold zeros.
template <int kSizeK, int kWidth, int kThreads>
struct RowShare {
  static constexpr int kPieces = ceilDiv(kSizeK, kWidth *kThreads);
  float pieces[kPieces][kWidth];

  LLMC_DEVICE static int offsetOf(int piece) { return (piece * kThreads + threadIndex()) * kWidth; }
  LLMC_DEVICE static bool holds(int piece) {
    return (piece + 1) * kThreads * kWidth <= kSizeK || offsetOf(piece) < kSizeK;
  }

  template <typename T>
  LLMC_DEVICE void load(const T *row) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
#pragma unroll
      for (int index = 0; index < kWidth; index += kVectorWidth<T>)
        unpack<T>(holds(piece) ? loadVector(row + offsetOf(piece) + index) : Vector{},
                  &pieces[piece][index]);
  }

  template <typename T>
  LLMC_DEVICE void store(T *row) const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
      if (holds(piece))
        storeVector(row + offsetOf(piece), pack<T>(pieces[piece]));
  }

  /// Of this thread's share.
  LLMC_DEVICE float sumOfSquares() {
    float sum = 0;
    forEach([&](float value, int, int) { sum += value * value; });
    return sum;
  }
  template <Norm kNorm>
  LLMC_DEVICE static float factorFor(float squaresOfRow) {
    return rsqrtf(squaresOfRow * (1.0F / kSizeK) + kNorm.epsilon);
  }
  template <Norm kNorm>
  LLMC_DEVICE void applyGain(const RowShare &gain, float factor) {
    forEach([&](float &value, int piece, int index) {
      value = value * factor * (gain.pieces[piece][index] + kNorm.gainOffset);
    });
  }

  /// The whole block must call this.
  template <Norm kNorm>
  LLMC_DEVICE void normalize(const RowShare &gain, const float *shift) {
    if constexpr (kNorm.kind == NormKind::Layer) {
      float sum = 0;
      forEach([&](float value, int, int) { sum += value; });
      const float centre = blockReduce<Sum, kThreads>(sum) * (1.0F / kSizeK);
      forEach([&](float &value, int piece, int) { value -= holds(piece) ? centre : 0; });
    }
    applyGain<kNorm>(gain, factorFor<kNorm>(blockReduce<Sum, kThreads>(sumOfSquares())));
    if constexpr (kNorm.kind == NormKind::Layer) {
      RowShare shifts;
      shifts.load(shift);
      forEach([&](float &value, int piece, int index) { value += shifts.pieces[piece][index]; });
    }
  }

private:
  template <typename Visit>
  LLMC_DEVICE void forEach(Visit visit) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
#pragma unroll
      for (int index = 0; index < kWidth; ++index)
        visit(pieces[piece][index], piece, index);
  }
};

struct NormShape {
  int sizeK, threads;
  Norm norm;
};

template <typename T>
struct NormArguments {
  const float *input; ///< [rows, K]
  const float *gain, *shift;
  T *output; ///< [rows, K]
};

template <NormShape kShape, typename T>
LLMC_DEVICE void normRow(const NormArguments<T> &arguments, size_t index) {
  RowShare<kShape.sizeK, kVectorWidth<T>, kShape.threads> row, gain;
  const size_t start = index * kShape.sizeK;
  releaseNextKernel();
  gain.load(arguments.gain);
  waitForEarlierKernels();
  row.load(arguments.input + start);
  row.template normalize<kShape.norm>(gain, arguments.shift);
  row.store(arguments.output + start);
}

/// Grid: rows.
template <NormShape kShape, typename T>
LLMC_DEVICE void normRows(const NormArguments<T> &arguments) {
  normRow<kShape>(arguments, blockIdx.x);
}

} // namespace llmc
