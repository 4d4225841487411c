// The sums of a matrix's columns, over each of a few bands of rows.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

template <typename T>
struct ColumnSumArguments {
  const T *input; ///< [rows, width]
  float *output;  ///< [bands, width]
  long long rows, width, accumulate;
};

/// A lane takes `kPerLane` neighbouring columns, and the warps take turns at the rows.
/// Grid: blocks of columns, bands.
template <int kThreads, int kPerLane, typename T>
LLMC_DEVICE void sumColumns(const ColumnSumArguments<T> &arguments) {
  constexpr int kWarps = kThreads / kWarpSize, kColumns = kWarpSize * kPerLane, kInFlight = 8;
  static_assert(kColumns <= kThreads);
  __shared__ float byWarp[kWarps][kColumns];
  const int rows = static_cast<int>(arguments.rows), bandRows = ceilDiv(rows, gridDim.y);
  const int firstRow = blockIdx.y * bandRows, end = min(firstRow + bandRows, rows);
  const long long firstColumn = blockIdx.x * static_cast<long long>(kColumns);
  followEarlierKernels();

  float sums[kPerLane] = {};
  if (const long long column = firstColumn + laneIndex() * kPerLane; column < arguments.width) {
#pragma unroll 1
    for (int row = firstRow + warpIndex(); row < end; row += kInFlight * kWarps) {
      float values[kInFlight][kPerLane];
#pragma unroll
      for (int load = 0; load < kInFlight; ++load)
        loadFloats(arguments.input + min(row + load * kWarps, end - 1) * arguments.width + column,
                   values[load]);
#pragma unroll
      for (int load = 0; load < kInFlight; ++load)
#pragma unroll
        for (int index = 0; index < kPerLane; ++index)
          sums[index] += row + load * kWarps < end ? values[load][index] : 0;
    }
  }
#pragma unroll
  for (int index = 0; index < kPerLane; ++index)
    byWarp[warpIndex()][laneIndex() * kPerLane + index] = sums[index];
  __syncthreads();

  const long long column = firstColumn + threadIndex();
  if (threadIndex() >= kColumns || column >= arguments.width)
    return;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp)
    sum += byWarp[warp][threadIndex()];
  float &result = arguments.output[blockIdx.y * arguments.width + column];
  result = arguments.accumulate ? result + sum : sum;
}

} // namespace llmc
