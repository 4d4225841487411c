// The sizes of WarpgroupMatmul.cuh, which epilogues and the head share.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"

namespace llmc {

struct WarpgroupMatmulPlan {
  static constexpr int64_t kTileRows = 128, kClusterBlocks = 2;

  int64_t columns = 0, sizeK = 0;
  bool transposed = false;
  int64_t tileColumns = 256;
  int64_t finishingWarps = 3; ///< 7 need tiles of at most 192 columns.

  /// The kernel's WarpgroupMatmulShape.
  std::string shape() const;
  /// Fills in all but the names.
  CudaKernel complete(CudaKernel kernel) const;
  /// Whether the tiles of that many rows come out in nearly full waves.
  bool keepsGpuBusy(int64_t rows) const;

  static std::array<Extent, 3> grid() { return {Extent::constant(kMultiprocessors)}; }
  static Argument reserveMaps(Routine &routine);
};

} // namespace llmc
