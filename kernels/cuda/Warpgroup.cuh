// Hopper's warpgroup matmuls, `wgmma`, and the tiles in shared memory that they read.
//
// Four warps multiply 64 rows together, and each ends with the sums of 16, laid out as
// TensorCore.cuh says. Only sm_90a has the instruction. In the PTX that later GPUs compile, each
// warp computes the same sums from the same tiles by itself.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define LLMC_HOPPER
#endif

namespace llmc {

inline constexpr int kWarpgroupWarps = 4, kWarpgroupRows = 64;
/// A tile's columns come in panels of 128 bytes.
inline constexpr int kPanelColumns = 64;

/// In a panel, a row's eight Vectors are permuted by the row's number, which puts any 8 rows in
/// different banks. The tensor cores and the copy engine both know this layout.
template <typename T, int kRows, int kColumns>
struct alignas(1024) SwizzledTile {
  static_assert(kRows % 8 == 0 && kColumns % kPanelColumns == 0);
  T panels[kColumns / kPanelColumns][kRows][kPanelColumns];

  /// The rest of the element's Vector follows it.
  LLMC_DEVICE T *place(unsigned row, unsigned column) const {
    return const_cast<T *>(
        &panels[column / kPanelColumns][row][column % kPanelColumns ^ row % 8 * 8]);
  }
};

/// The launch's `sharedBytes`, for a kernel that has no other shared memory.
template <typename T>
LLMC_DEVICE T &swizzledShared() {
  extern __shared__ __align__(1024) unsigned char swizzledBytes[];
  return *reinterpret_cast<T *>(swizzledBytes);
}

/// Between a thread's writes to a tile and the barrier after which warpgroups multiply it.
LLMC_DEVICE void publishTiles() {
#ifdef LLMC_HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// What a factor's stored rows run along: the result's rows or columns, or the sum's terms.
enum class Along { Result, K };

/// A factor in a tile, from a row that is a multiple of 8.
template <Along kAlong, typename T, int kRows, int kColumns>
struct TileFactor {
  static constexpr bool kTransposed = kAlong == Along::K;
  const SwizzledTile<T, kRows, kColumns> &tile;
  int firstRow;

  /// Of the 16 terms from `sizeK` on.
  LLMC_DEVICE unsigned long long describe(int sizeK) const {
    constexpr unsigned kRowBytes = 128, kPanelBytes = kRows * kRowBytes;
    constexpr unsigned long long kSwizzle = 1ULL << 62, kEightRows = 8ULL * kRowBytes / 16 << 32;
    const unsigned start = sharedAddress(&tile) + firstRow * kRowBytes;
    const unsigned step = kTransposed
                              ? sizeK * kRowBytes
                              : sizeK / kPanelColumns * kPanelBytes + sizeK % kPanelColumns * 2;
    const unsigned nextPanel = (kTransposed ? kPanelBytes / 16 : 1) << 16;
    return kSwizzle | kEightRows | (start % (1U << 18) / 16 + (nextPanel + step / 16));
  }

  /// This warp's rows of a left factor.
  LLMC_DEVICE FragmentA loadA(int sizeK) const {
    static_assert(!kTransposed);
    const int row = warpIndex() % kWarpgroupWarps * 16 + laneIndex() % 16;
    return loadMatrices<false>(at(row, sizeK + laneIndex() / 16 * 8));
  }
  LLMC_DEVICE FragmentPairB loadB(int column, int sizeK) const {
    const int lane = laneIndex();
    return asB(loadMatrices<kTransposed>(
        kTransposed ? at(sizeK + lane % 16, column + lane / 16 * 8)
                    : at(column + lane % 8 + lane / 16 * 8, sizeK + lane / 8 % 2 * 8)));
  }

private:
  LLMC_DEVICE const T *at(int row, int column) const { return tile.place(firstRow + row, column); }
};

template <Along kAlong = Along::Result, typename T, int kRows, int kColumns>
LLMC_DEVICE TileFactor<kAlong, T, kRows, kColumns>
factorIn(const SwizzledTile<T, kRows, kColumns> &tile, int firstRow = 0) {
  return {tile, firstRow};
}

/// A left factor whose rows each warp holds.
template <int kSizeK>
struct HeldFactor {
  FragmentA steps[kSizeK / 16];
  LLMC_DEVICE const FragmentA &loadA(int sizeK) const { return steps[sizeK / 16]; }
};

} // namespace llmc

#ifdef LLMC_HOPPER
#include "kernels/cuda/WarpgroupInstruction.cuh"
#endif

namespace llmc {

/// Keeps the compiler from moving work on the sums across this point.
template <int kTiles>
LLMC_DEVICE void pinSums(float (&sums)[kTiles][4]) {
#pragma unroll
  for (int index = 0; index < 4 * kTiles; ++index)
    asm volatile("" : "+f"(sums[index / 4][index % 4])::"memory");
}

/// Starts `sums = left * right` over `kSizeK` terms, or `+=` if it `adds`. All four warps must call
/// this, and none may touch the sums or the factors before awaitMatmuls().
template <typename T, int kSizeK, int kTiles, typename Left, typename Right>
LLMC_DEVICE void startMatmul(float (&sums)[kTiles][4], const Left &left, const Right &right,
                             bool adds) {
#ifdef LLMC_HOPPER
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int sizeK = 0; sizeK < kSizeK; sizeK += 16) {
    const auto issue = [&](const auto &a) {
      issueWarpgroupMatmul<T, Right::kTransposed>(sums, a, right.describe(sizeK),
                                                  adds || sizeK > 0);
    };
    if constexpr (kSame<Left, HeldFactor<kSizeK>>)
      issue(left.loadA(sizeK));
    else
      issue(left.describe(sizeK));
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#else
#pragma unroll
  for (int index = 0; index < 4 * kTiles; ++index)
    sums[index / 4][index % 4] = adds ? sums[index / 4][index % 4] : 0;
#pragma unroll
  for (int sizeK = 0; sizeK < kSizeK; sizeK += 16) {
    const FragmentA a = left.loadA(sizeK);
#pragma unroll
    for (int tile = 0; tile < kTiles; tile += 2) {
      const FragmentPairB b = right.loadB(tile * 8, sizeK);
      multiplyAdd<T>(sums[tile], a, b.left);
      multiplyAdd<T>(sums[tile + 1], a, b.right);
    }
  }
#endif
}

/// Waits for all but the newest `kPending` matmuls. `finished` are the sums that are used next.
template <int kPending, typename... Sums>
LLMC_DEVICE void awaitMatmuls(Sums &...finished) {
#ifdef LLMC_HOPPER
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pinSums(finished), ...);
#endif
}

} // namespace llmc
