#include "kernels/cuda/plan/CudaWarpgroupMatmul.h"

#include <fmt/core.h>

namespace llmc {
namespace {

constexpr int64_t kStageK = 64, kTensorMapBytes = 128;
constexpr int64_t kMultiplyingWarps = 8;

/// As many as fit beside the sums.
int64_t stagesFor(int64_t tileColumns) { return tileColumns == 256 ? 3 : 4; }

} // namespace

std::string WarpgroupMatmulPlan::shape() const {
  return fmt::format("{{.columns = {}, .sizeK = {}, .transposed = {}, .tileColumns = {}, "
                     ".stages = {}, .clusterBlocks = {}, .finishingWarps = {}}}",
                     columns, sizeK, transposed, tileColumns, stagesFor(tileColumns),
                     kClusterBlocks, finishingWarps);
}

CudaKernel WarpgroupMatmulPlan::complete(CudaKernel kernel) const {
  const int64_t elements =
      stagesFor(tileColumns) * (kTileRows + tileColumns) * kStageK + kTileRows * tileColumns;
  kernel.threads = (kMultiplyingWarps + finishingWarps + 1) * kWarpSize;
  kernel.sharedBytes = 2 * elements + 1024; // The rest is for maps and barriers.
  kernel.usesHopper = kernel.persistent = true;
  kernel.attributes = fmt::format("LLMC_CLUSTER({})", kClusterBlocks);
  return kernel;
}

bool WarpgroupMatmulPlan::keepsGpuBusy(int64_t rows) const {
  const int64_t tiles =
      roundUp(ceilDiv(rows, kTileRows), kClusterBlocks) * ceilDiv(columns, tileColumns);
  return rows * columns * 100 >= roundUp(tiles, kMultiprocessors) * kTileRows * tileColumns * 85;
}

Argument WarpgroupMatmulPlan::reserveMaps(Routine &routine) {
  return reserveScratch(routine, kMultiprocessors * 2 * kTensorMapBytes);
}

} // namespace llmc
