// Eight neighbouring sums of a row on their way to the epilogue, and the kernel that finishes sums
// which a matmul has left in memory.
#pragma once

#include "kernels/cuda/Quantized.cuh"
#include "kernels/cuda/WideEpilogue.cuh"

namespace llmc {

/// Rows have `kColumns` sums, so the last run may be cut. What it lacks stays zero.
template <int kColumns>
struct SumRun {
  int column;
  float sums[kRunColumns] = {};

  /// From a place that has all eight, on a Vector's boundary.
  template <typename T>
  LLMC_DEVICE void addAligned(const T *run) {
    float terms[kRunColumns];
#pragma unroll
    for (int index = 0; index < kRunColumns; index += kVectorWidth<T>)
      unpack<T>(*reinterpret_cast<const Vector *>(run + index), terms + index);
    forEach([&](int index) { sums[index] += terms[index]; });
  }

  template <typename T>
  LLMC_DEVICE void add(const T *row) {
    if constexpr (kWhole)
      addAligned(row + column);
    else
      forEach([&](int index) { sums[index] += toFloat(row[column + index]); });
  }

  LLMC_DEVICE void store(float *row) const {
    if constexpr (kWhole) {
      storeVector(row + column, pack<float>(sums));
      storeVector(row + column + 4, pack<float>(sums + 4));
    } else {
      forEach([&](int index) { row[column + index] = sums[index]; });
    }
  }

  LLMC_DEVICE void scale(const float *byColumn) {
    SumRun scales{column};
    scales.add(byColumn);
    forEach([&](int index) { sums[index] *= scales.sums[index]; });
  }

  /// `epilogue` takes whole runs, or pairs.
  template <typename Epilogue>
  LLMC_DEVICE void finish(const Epilogue &epilogue, int row) const {
    if constexpr (requires { Epilogue::kLoads; })
      finishRows<1>(epilogue, row, 1, row + 1, column / kRunColumns, [&](int, float *into) {
        forEach([&](int index) { into[index] = sums[index]; });
      });
    else
      forEach([&](int index) {
        if (index % 2 == 0)
          epilogue(row, (column + index) / 2, sums[index], sums[index + 1]);
      });
  }

private:
  static constexpr bool kWhole = kColumns % kRunColumns == 0;

  template <typename Visit>
  LLMC_DEVICE void forEach(Visit visit) const {
#pragma unroll
    for (int index = 0; index < kRunColumns; ++index)
      if (kWhole || column + index < kColumns)
        visit(index);
  }
};

struct FinishSumsShape {
  int columns, sizeK, threads;
  int splits;
  bool scaled; ///< Whether the sums lack their weights' scales.
};

template <typename T, typename Epilogue>
struct FinishSumsArguments {
  const T *sums; ///< [rows, splits, columns]
  const int8 *weight;
  Epilogue epilogue;
};

/// Grid: rows, blocks of runs.
template <FinishSumsShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void finishSums(const FinishSumsArguments<T, Epilogue> &arguments) {
  const int row = blockIdx.x, index = blockIdx.y * kShape.threads + threadIndex();
  SumRun<kShape.columns> run{index * kRunColumns};
  followEarlierKernels();
  if (run.column >= kShape.columns)
    return;
#pragma unroll
  for (int split = 0; split < kShape.splits; ++split)
    run.add(arguments.sums + (size_t(row) * kShape.splits + split) * kShape.columns);
  if constexpr (kShape.scaled)
    run.scale(scalesOf(arguments.weight, kShape.columns, kShape.sizeK));
  run.finish(arguments.epilogue, row);
}

} // namespace llmc
