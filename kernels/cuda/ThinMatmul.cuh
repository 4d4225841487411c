// Matmuls of many rows that have a side of fewer than 8, as a LoRA of low rank does. Such rows are
// too short for cuBLASLt's fast kernels, and the time is that of reading the other side once.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

struct ThinMatmulShape {
  int columns;     ///< Fewer than 8.
  int sizeK;       ///< A multiple of 8.
  bool transposed; ///< The weight is [K, columns].
  int warps;
};

template <typename T, typename Epilogue>
struct ThinMatmulArguments {
  const T *input, *weight;
  long long rows;
  Epilogue epilogue;
};

/// Eight terms of a column, from `first` on.
template <ThinMatmulShape kShape, typename T>
LLMC_DEVICE Vector loadThinWeights(const T *weight, int column, int first) {
  if constexpr (!kShape.transposed)
    return loadVector(weight + column * kShape.sizeK + first);
  Vector terms = {};
#pragma unroll
  for (int index = 0; index < 8; ++index)
    terms.words[index / 2] |= unsigned{weight[(first + index) * kShape.columns + column].bits}
                              << index % 2 * 16;
  return terms;
}

/// A block takes 16 rows, and its warps take turns at 32 terms. Grid: enough blocks for the rows.
template <ThinMatmulShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void thinMatmul(const ThinMatmulArguments<T, Epilogue> &arguments) {
  constexpr int kSweep = 32 * kShape.warps, kInFlight = 4;
  __shared__ float2 byWarp[kShape.warps][16][kQuadSize];
  const int rows = static_cast<int>(arguments.rows), firstRow = 16 * blockIdx.x;
  const T *upper = arguments.input + size_t(min(firstRow + quadIndex(), rows - 1)) * kShape.sizeK;
  const T *lower =
      arguments.input + size_t(min(firstRow + quadIndex() + 8, rows - 1)) * kShape.sizeK;
  followEarlierKernels();

  float sums[4] = {};
#pragma unroll 1
  for (int start = 32 * warpIndex(); start < kShape.sizeK; start += kInFlight * kSweep) {
    Vector above[kInFlight] = {}, below[kInFlight] = {}, weights[kInFlight] = {};
#pragma unroll
    for (int load = 0; load < kInFlight; ++load)
      if (const int first = start + load * kSweep + 8 * indexInQuad(); first < kShape.sizeK) {
        above[load] = loadVector(upper + first);
        below[load] = loadVector(lower + first);
        if (quadIndex() < kShape.columns)
          weights[load] = loadThinWeights<kShape>(arguments.weight, quadIndex(), first);
      }
#pragma unroll
    for (int load = 0; load < kInFlight; ++load)
      multiplyAddVectors<T>(sums, above[load], below[load], weights[load]);
  }
  byWarp[warpIndex()][quadIndex()][indexInQuad()] = {sums[0], sums[1]};
  byWarp[warpIndex()][quadIndex() + 8][indexInQuad()] = {sums[2], sums[3]};
  __syncthreads();

  const int row = threadIndex() / kQuadSize, pair = indexInQuad();
  if (row >= min(16, rows - firstRow) || 2 * pair >= kShape.columns)
    return;
  float2 total = {};
#pragma unroll
  for (int warp = 0; warp < kShape.warps; ++warp)
    total = {total.x + byWarp[warp][row][pair].x, total.y + byWarp[warp][row][pair].y};
  arguments.epilogue(firstRow + row, pair, total.x, total.y);
}

struct ThinOuterProductShape {
  int wide;        ///< A multiple of 8.
  int thin;        ///< Fewer than 8.
  bool thinIsLast; ///< Of the result's two axes.
  int warps, bandRows;
};

template <typename T>
struct ThinOuterProductArguments {
  const T *wide, *thin; ///< A row of each for every token.
  float *bands;         ///< A result for each band of rows.
  long long rows;
};

/// A lane takes 8 neighbouring columns, and the warps take turns at the rows.
/// Grid: blocks of columns, bands.
template <ThinOuterProductShape kShape, typename T>
LLMC_DEVICE void thinOuterProduct(const ThinOuterProductArguments<T> &arguments) {
  constexpr int kThin = kShape.thin, kWarps = kShape.warps, kInFlight = 8;
  __shared__ float byWarp[kWarps][kThin][8][kWarpSize];
  const int firstRow = blockIdx.y * kShape.bandRows;
  const int end = min(firstRow + kShape.bandRows, static_cast<int>(arguments.rows));
  const int column = 8 * (blockIdx.x * kWarpSize + laneIndex());
  followEarlierKernels();

  float sums[kThin][8] = {};
#pragma unroll 1
  for (int start = firstRow + warpIndex(); start < end && column < kShape.wide;
       start += kInFlight * kWarps) {
    Vector loaded[kInFlight];
    T factors[kInFlight][kThin];
#pragma unroll
    for (int load = 0; load < kInFlight; ++load) {
      const size_t row = min(start + load * kWarps, end - 1);
      loaded[load] = loadVector(arguments.wide + row * kShape.wide + column);
#pragma unroll
      for (int thin = 0; thin < kThin; ++thin)
        factors[load][thin] = arguments.thin[row * kThin + thin];
    }
#pragma unroll
    for (int load = 0; load < kInFlight; ++load) {
      float values[8];
      unpack<T>(start + load * kWarps < end ? loaded[load] : Vector{}, values);
#pragma unroll
      for (int index = 0; index < 8 * kThin; ++index)
        sums[index / 8][index % 8] += toFloat(factors[load][index / 8]) * values[index % 8];
    }
  }
#pragma unroll
  for (int index = 0; index < 8 * kThin; ++index)
    byWarp[warpIndex()][index / 8][index % 8][laneIndex()] = sums[index / 8][index % 8];
  __syncthreads();

  float *result = arguments.bands + size_t(blockIdx.y) * kShape.wide * kThin;
  for (int index = warpIndex(); index < 8 * kThin && column < kShape.wide; index += kWarps) {
    const int thin = index / 8, wide = column + index % 8;
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      sum += byWarp[warp][thin][index % 8][laneIndex()];
    result[kShape.thinIsLast ? wide * kThin + thin : thin * kShape.wide + wide] = sum;
  }
}

} // namespace llmc
