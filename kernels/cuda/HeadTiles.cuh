// Attention heads as the rows of tiles in shared memory, and a warp's matmuls of them.
//
// Sums are arrays [M][N][4] of tensor-core tiles, which cover 16 M rows and 8 N columns. On a
// SharedTile a warp multiplies alone and at once. On a SwizzledTile its warpgroup multiplies in the
// background, with M = 1, and the sums are ready after awaitHeads().
#pragma once

#include "kernels/cuda/Warpgroup.cuh"

namespace llmc {

template <bool kWarpgroups, typename T, int kRows, int kHeadDim>
struct HeadTileOf {
  using Type = SharedTile<T, kRows, roundUp(kHeadDim, 16)>;
};
template <typename T, int kRows, int kHeadDim>
struct HeadTileOf<true, T, kRows, kHeadDim> {
  using Type = SwizzledTile<T, kRows, kHeadDim>;
};
template <bool kWarpgroups, typename T, int kRows, int kHeadDim>
using HeadTile = typename HeadTileOf<kWarpgroups, T, kRows, kHeadDim>::Type;

/// A warp copies four heads at a time, eight lanes to each.
template <int kHeadDim>
struct HeadCopy {
  static constexpr int kRows = 4;
  LLMC_DEVICE static int laneRow() { return laneIndex() / 8; }
  LLMC_DEVICE static int laneDim() { return laneIndex() % 8 * 8; }

  /// Starts to copy this lane's part of a head, where `global` is its dimension laneDim().
  /// Padding to a multiple of 16 becomes zero, and so does everything unless `wanted`.
  template <typename Tile, typename T>
  LLMC_DEVICE static void start(Tile &tile, int row, const T *global, bool wanted) {
    constexpr int kDims = roundUp(kHeadDim, 16);
#pragma unroll
    for (int dim = 0; dim < kDims; dim += 64) {
      const bool inside = dim + 64 <= kHeadDim || dim + laneDim() < kHeadDim;
      if (dim + 64 <= kDims || dim + laneDim() < kDims)
        copyAsync(tile.place(row, dim + laneDim()), global + (inside ? dim : -laneDim()),
                  inside && wanted);
    }
  }
};

/// A block-wide barrier, after which all copies have arrived and can be multiplied.
LLMC_DEVICE void awaitHeadCopies() {
  asm volatile("cp.async.wait_group 0;" ::: "memory");
  publishTiles();
  __syncthreads();
}

/// The row of `sums[m][n][2 * half]` and of the sum after it.
LLMC_DEVICE int laneRowOf(int m, int half) { return m * 16 + half * 8 + quadIndex(); }
/// The column of `sums[m][n][index]`.
LLMC_DEVICE int laneColumnOf(int n, int index) { return n * 8 + 2 * indexInQuad() + index % 2; }

/// Calls `visit(sum, row, column)` for each of this lane's sums.
template <int kM, int kN, typename Visit>
LLMC_DEVICE void forEachSum(float (&sums)[kM][kN][4], Visit visit) {
#pragma unroll
  for (int m = 0; m < kM; ++m)
#pragma unroll
    for (int n = 0; n < kN; ++n)
#pragma unroll
      for (int index = 0; index < 4; ++index)
        visit(sums[m][n][index], laneRowOf(m, index / 2), laneColumnOf(n, index));
}

/// `sums[i, j] = left[firstRow + i] . right[j]`, where `firstRow` is the warp's.
template <int kM, int kN, typename T, int kLeftRows, int kRightRows, int kDims>
LLMC_DEVICE void multiplyHeads(float (&sums)[kM][kN][4],
                               const SharedTile<T, kLeftRows, kDims> &left, int firstRow,
                               const SharedTile<T, kRightRows, kDims> &right) {
  forEachSum(sums, [](float &sum, int, int) { sum = 0; });
#pragma unroll
  for (int dim = 0; dim < kDims; dim += 16) {
    FragmentA a[kM];
#pragma unroll
    for (int m = 0; m < kM; ++m)
      a[m] = left.loadA(firstRow + m * 16, dim);
#pragma unroll
    for (int n = 0; n < kN; n += 2) {
      const FragmentPairB b = right.loadB(n * 8, dim);
#pragma unroll
      for (int m = 0; m < kM; ++m) {
        multiplyAdd<T>(sums[m][n], a[m], b.left);
        multiplyAdd<T>(sums[m][n + 1], a[m], b.right);
      }
    }
  }
}
template <int kN, typename T, int kLeftRows, int kRightRows, int kDims>
LLMC_DEVICE void multiplyHeads(float (&sums)[1][kN][4],
                               const SwizzledTile<T, kLeftRows, kDims> &left, int firstRow,
                               const SwizzledTile<T, kRightRows, kDims> &right) {
  startMatmul<T, kDims>(sums[0], factorIn(left, firstRow & -kWarpgroupRows), factorIn(right),
                        false);
}

/// `results[i] += the sum over j of weights[i, j] * heads[j]`, with the weights rounded to T.
template <int kM, int kDimTiles, int kN, typename T, int kRows, int kDims>
LLMC_DEVICE void addWeightedHeads(float (&results)[kM][kDimTiles][4],
                                  const float (&weights)[kM][kN][4],
                                  const SharedTile<T, kRows, kDims> &heads) {
#pragma unroll
  for (int n = 0; n < kN; n += 2) {
    FragmentA a[kM];
#pragma unroll
    for (int m = 0; m < kM; ++m)
      a[m] = roundToA<T>(weights[m], n);
#pragma unroll
    for (int tile = 0; tile < kDimTiles; tile += 2) {
      const FragmentPairB b = heads.loadTransposedB(n * 8, tile * 8);
#pragma unroll
      for (int m = 0; m < kM; ++m) {
        multiplyAdd<T>(results[m][tile], a[m], b.left);
        multiplyAdd<T>(results[m][tile + 1], a[m], b.right);
      }
    }
  }
}
template <int kDimTiles, int kN, typename T, int kRows, int kDims>
LLMC_DEVICE void addWeightedHeads(float (&results)[1][kDimTiles][4],
                                  const float (&weights)[1][kN][4],
                                  const SwizzledTile<T, kRows, kDims> &heads) {
  HeldFactor<kRows> rounded;
#pragma unroll
  for (int n = 0; n < kN; n += 2)
    rounded.steps[n / 2] = roundToA<T>(weights[0], n);
  startMatmul<T, kRows>(results[0], rounded, factorIn<Along::K>(heads), true);
}

/// Waits for all but the newest `kPending` of the calls above. `finished` are used next.
template <int kPending = 0, typename... Sums>
LLMC_DEVICE void awaitHeads(Sums &...finished) {
  awaitMatmuls<kPending>(finished[0]...);
}

/// Writes the warp's first `count` heads to `headOf(row)`, rounded to T. They pass through the
/// warp's rows of `tile`, from `firstRow` on, so that each lane stores whole Vectors.
template <typename T, int kHeadDim, int kM, int kDimTiles, typename Tile, typename Destination>
LLMC_DEVICE void storeHeads(const float (&heads)[kM][kDimTiles][4], Tile &tile, int firstRow,
                            int count, Destination headOf) {
  using Copy = HeadCopy<kHeadDim>;
#pragma unroll
  for (int m = 0; m < kM; ++m)
#pragma unroll
    for (int n = 0; n < kHeadDim / 8; ++n)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        *reinterpret_cast<unsigned *>(
            tile.place(firstRow + laneRowOf(m, half), laneColumnOf(n, 0))) =
            packPair<T>(heads[m][n][2 * half], heads[m][n][2 * half + 1]);
  __syncwarp();
#pragma unroll
  for (int step = 0; step < 16 * kM; step += Copy::kRows) {
    const int row = step + Copy::laneRow();
#pragma unroll
    for (int first = 0; first < kHeadDim; first += 64)
      if (const int dim = first + Copy::laneDim(); row < count && dim < kHeadDim)
        *reinterpret_cast<uint4 *>(headOf(row) + dim) =
            *reinterpret_cast<const uint4 *>(tile.place(firstRow + row, dim));
  }
}

} // namespace llmc
