// The matmul of up to 16 rows with a 16-bit matrix, on tensor cores and at the speed of memory.
//
// A block takes a few tiles of 8 columns, and its warps split K. Operands go straight from
// global memory to fragments, so warps meet only once, to add up their sums.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

struct FewRowMatmulShape {
  int columns, sizeK, warps;
  int tiles;          ///< Of 8 columns, in a block.
  int chunksPerRound; ///< Of 32 steps along K, that a warp has in flight.
};

template <typename T, typename Epilogue>
struct FewRowMatmulArguments {
  const T *input;
  const T *weight;
  long long rows;
  Epilogue epilogue;
};

/// Grid: blocks of columns.
template <FewRowMatmulShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void fewRowMatmul(const FewRowMatmulArguments<T, Epilogue> &arguments) {
  constexpr int kRows = 16, kChunk = 32, kTiles = kShape.tiles, kChunks = kShape.chunksPerRound;
  constexpr int kWarpK = kChunks * kChunk, kRoundK = kShape.warps * kWarpK;
  const auto inside = [](int k) { return kShape.sizeK % kRoundK == 0 || k < kShape.sizeK; };

  const int rows = static_cast<int>(arguments.rows);
  const int firstColumn = blockIdx.x * kTiles * 8;
  const int laneStart = warpIndex() * kWarpK + indexInQuad() * kVectorWidth<T>;

  Vector weights[kTiles][kChunks];
  const auto fetchRound = [&](int start) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      int column = firstColumn + tile * 8 + quadIndex();
      if constexpr (kShape.columns % (kTiles * 8) != 0)
        column = min(column, kShape.columns - 1);
      const T *source = arguments.weight + size_t(column) * kShape.sizeK;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const int k = start + laneStart + chunk * kChunk;
        weights[tile][chunk] = inside(k) ? streamVector(source + k) : Vector{};
      }
    }
  };
  const auto loadInput = [&](int row, int k) {
    return row < rows && inside(k) ? loadVector(arguments.input + row * kShape.sizeK + k)
                                   : Vector{};
  };

  releaseNextKernel();
  fetchRound(0);
  waitForEarlierKernels();

  float sums[kTiles][4] = {};
#pragma unroll 1
  for (int start = 0; start < kShape.sizeK; start += kRoundK) {
    Vector upper[kChunks], lower[kChunks];
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      upper[chunk] = loadInput(quadIndex(), start + laneStart + chunk * kChunk);
      lower[chunk] = loadInput(quadIndex() + 8, start + laneStart + chunk * kChunk);
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        multiplyAddVectors<T>(sums[tile], upper[chunk], lower[chunk], weights[tile][chunk]);
    if (start + kRoundK < kShape.sizeK)
      fetchRound(start + kRoundK);
  }

  constexpr int kPairs = kTiles * 4;
  __shared__ float2 byWarp[kShape.warps][kRows][kPairs];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const int pair = tile * 4 + indexInQuad();
    byWarp[warpIndex()][quadIndex()][pair] = {sums[tile][0], sums[tile][1]};
    byWarp[warpIndex()][quadIndex() + 8][pair] = {sums[tile][2], sums[tile][3]};
  }
  __syncthreads();

#pragma unroll 1
  for (int index = threadIndex(); index < rows * kPairs; index += kShape.warps * kWarpSize) {
    const int row = index / kPairs, pair = index % kPairs, column = firstColumn + 2 * pair;
    float first = 0, second = 0;
#pragma unroll
    for (int warp = 0; warp < kShape.warps; ++warp) {
      first += byWarp[warp][row][pair].x;
      second += byWarp[warp][row][pair].y;
    }
    if (column < kShape.columns)
      arguments.epilogue(row, column / 2, first, column + 1 < kShape.columns ? second : 0);
  }
}

} // namespace llmc
