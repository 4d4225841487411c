// The sums of a matrix's columns. Blocks take bands of rows, and the last to finish adds theirs up.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

template <typename T>
struct ColumnSumArguments {
  const T *input;     ///< [rows, width]
  float *output;      ///< [width]
  float *byBand;      ///< [bands, width]. One band needs neither this nor the next.
  unsigned *arrivals; ///< [blocks of columns], zero before and after.
  long long rows, width, accumulate;
};

/// A lane takes `kPerLane` neighbouring columns from `firstColumn` on, and the warps take turns at
/// the rows. Thread t gets the sum of column `firstColumn + t`, if the block has one.
template <int kThreads, int kPerLane, typename T>
LLMC_DEVICE float sumRows(const T *input, int firstRow, int end, long long firstColumn,
                          long long width) {
  constexpr int kWarps = kThreads / kWarpSize, kColumns = kWarpSize * kPerLane, kInFlight = 8;
  constexpr int kPerLoad = kPerLane < kVectorWidth<T> ? kPerLane : kVectorWidth<T>;
  static_assert(kColumns <= kThreads);
  __shared__ float byWarp[kWarps][kColumns];
#pragma unroll 1
  for (int own = laneIndex() * kPerLoad; own < kColumns; own += kWarpSize * kPerLoad) {
    float sums[kPerLoad] = {};
    if (const long long column = firstColumn + own; column < width) {
#pragma unroll 1
      for (int row = firstRow + warpIndex(); row < end; row += kInFlight * kWarps) {
        float values[kInFlight][kPerLoad];
#pragma unroll
        for (int load = 0; load < kInFlight; ++load)
          loadFloats(input + min(row + load * kWarps, end - 1) * width + column, values[load]);
#pragma unroll
        for (int load = 0; load < kInFlight; ++load)
#pragma unroll
          for (int index = 0; index < kPerLoad; ++index)
            sums[index] += row + load * kWarps < end ? values[load][index] : 0;
      }
    }
#pragma unroll
    for (int index = 0; index < kPerLoad; ++index)
      byWarp[warpIndex()][own + index] = sums[index];
  }
  __syncthreads();
  float sum = 0;
  if (threadIndex() < kColumns)
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      sum += byWarp[warp][threadIndex()];
  return sum;
}

/// Grid: blocks of columns, bands.
template <int kThreads, int kPerLane, typename T>
LLMC_DEVICE void sumColumns(const ColumnSumArguments<T> &arguments) {
  constexpr int kColumns = kWarpSize * kPerLane;
  const int rows = static_cast<int>(arguments.rows), bands = gridDim.y;
  const int bandRows = ceilDiv(rows, bands), firstRow = blockIdx.y * bandRows;
  const long long width = arguments.width,
                  firstColumn = blockIdx.x * static_cast<long long>(kColumns);
  const long long column = firstColumn + threadIndex();
  const bool hasColumn = threadIndex() < kColumns && column < width;
  followEarlierKernels();

  float sum = sumRows<kThreads, kPerLane>(arguments.input, firstRow, min(firstRow + bandRows, rows),
                                          firstColumn, width);
  if (bands > 1) {
    if (hasColumn)
      arguments.byBand[blockIdx.y * width + column] = sum;
    if (!arrivesLast(arguments.arrivals + blockIdx.x, bands))
      return;
    sum = sumRows<kThreads, kPerLane>(arguments.byBand, 0, bands, firstColumn, width);
  }
  if (hasColumn)
    arguments.output[column] = arguments.accumulate ? arguments.output[column] + sum : sum;
}

} // namespace llmc
