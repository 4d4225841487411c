// Applies an epilogue to sums that cuBLASLt has written.
#pragma once

#include "kernels/cuda/Reduce.cuh"
#include "kernels/cuda/WideEpilogue.cuh"

namespace llmc {

struct MatmulEpilogueShape {
  int columns, threads, pairsPerThread;
};

template <typename T, typename Epilogue>
struct MatmulEpilogueArguments {
  const T *sums; ///< [rows, columns]
  Epilogue epilogue;
};

template <int kColumns, typename T>
LLMC_DEVICE float2 loadPair(const T *row, int pair) {
  if constexpr (kColumns % 2 != 0) // Every other row is misaligned, and the last pair is cut.
    return {toFloat(row[2 * pair]), 2 * pair + 1 < kColumns ? toFloat(row[2 * pair + 1]) : 0};
  else if constexpr (kSame<T, float>)
    return reinterpret_cast<const float2 *>(row)[pair];
  else
    return unpackPair<T>(reinterpret_cast<const unsigned *>(row)[pair]);
}

/// Grid: rows, blocks of pairs.
template <MatmulEpilogueShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void matmulEpilogue(const MatmulEpilogueArguments<T, Epilogue> &arguments) {
  constexpr int kPairs = ceilDiv(kShape.columns, 2), kCount = kShape.pairsPerThread;
  const int row = blockIdx.x;
  const int firstPair = blockIdx.y * kShape.threads * kCount + threadIndex();
  const T *rowSums = arguments.sums + size_t(row) * kShape.columns;
  followEarlierKernels();

  // All loads come first: the compiler cannot move one above an epilogue's stores.
  float2 sums[kCount];
#pragma unroll
  for (int index = 0; index < kCount; ++index)
    sums[index] =
        loadPair<kShape.columns>(rowSums, min(firstPair + index * kShape.threads, kPairs - 1));
#pragma unroll
  for (int index = 0; index < kCount; ++index)
    if (const int pair = firstPair + index * kShape.threads; pair < kPairs)
      arguments.epilogue(row, pair, sums[index].x, sums[index].y);
}

template <typename T, typename Epilogue>
struct WideMatmulEpilogueArguments {
  const T *sums; ///< [rows, columns]
  long long rows;
  Epilogue epilogue;
};

/// For the wide form of an epilogue. A thread takes one run of columns in `kRows` neighbouring
/// rows.
template <int kColumns, int kRows, typename T, typename Epilogue>
LLMC_DEVICE void wideMatmulEpilogue(const WideMatmulEpilogueArguments<T, Epilogue> &arguments) {
  constexpr int kRuns = kColumns / kRunColumns, kVectors = kRunColumns / kVectorWidth<T>;
  const size_t thread = size_t(blockIdx.x) * blockDim.x + threadIndex();
  const int first = thread / kRuns * kRows, run = thread % kRuns;
  const int rows = static_cast<int>(arguments.rows);
  followEarlierKernels();
  if (first >= rows)
    return;

  Vector loaded[kRows][kVectors];
#pragma unroll
  for (int index = 0; index < kRows; ++index)
#pragma unroll
    for (int part = 0; part < kVectors; ++part)
      loaded[index][part] =
          loadVector(arguments.sums + size_t(min(first + index, rows - 1)) * kColumns +
                     run * kRunColumns + part * kVectorWidth<T>);
  finishRows<kRows>(arguments.epilogue, first, 1, rows, run, [&](int index, float *sums) {
#pragma unroll
    for (int part = 0; part < kVectors; ++part)
      unpack<T>(loaded[index][part], sums + part * kVectorWidth<T>);
  });
}

} // namespace llmc
