#include "kernels/cuda/plan/CudaMatmulPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// In a warp, of 16 columns each.
constexpr int64_t kTiles = 2;

/// Large shared memory has room for two blocks, so that the next kernel can start to fetch.
int64_t sharedBudget(const CudaSources &sources) {
  return (sources.hasLargeSharedMemory() ? 110 : 99) * 1024;
}

} // namespace

TilePlan planTiles(const MatmulProblem &problem, const TileRange &range,
                   const CudaSources &sources) {
  const auto pick = [&](std::string name, int64_t usual, std::vector<int64_t> values) {
    return problem.tuning.pick(
        {std::move(name), range.firstRow, range.lastRow, usual, std::move(values)});
  };
  const int64_t rows = range.tileRows;

  // Every block reads all the rows, so a block should have at least twice as many columns.
  const int64_t columnWarps = pick("column_warps", std::max<int64_t>(rows / 16, 1), {1, 2, 4});
  const int64_t columns = columnWarps * kTiles * 16;
  const int64_t warpsAlongK = columnWarps == 1 ? 4 : 2;
  const int64_t columnBlocks = ceilDiv(problem.columns, columns);

  const auto stageBytes = [&](int64_t stepK) {
    const int64_t padded = stepK + vectorWidth(problem.weightType);
    return padded * (columns * byteSize(problem.weightType) + rows * 2);
  };
  const int64_t budget = sharedBudget(sources);
  int64_t stepK = 256;
  while (stepK > 32 * warpsAlongK && (4 * stageBytes(stepK) > budget || stepK >= 2 * problem.sizeK))
    stepK /= 2;
  const int64_t steps = ceilDiv(problem.sizeK, stepK);

  int64_t splits = 1;
  if (range.tiles == 1) {
    while (splits < 8 && 4 * splits <= steps && columnBlocks * splits < kMultiprocessors * 2 / 3)
      splits *= 2;
    splits = pick("splits", splits, {ceilDiv(splits, 2), std::min(2 * splits, steps)});
  }
  const int64_t stages =
      std::clamp<int64_t>(std::min(budget / stageBytes(stepK), ceilDiv(steps, splits) + 1), 2, 8);

  return {.rows = rows,
          .columnBlocks = columnBlocks,
          .splits = splits,
          .shape = fmt::format("TileShape{{.columns = {}, .sizeK = {}, .rows = {}, "
                               ".columnWarps = {}, .warpsAlongK = {}, .tiles = {}, "
                               ".stepK = {}, .stages = {}, .splits = {}}}",
                               problem.columns, problem.sizeK, rows, columnWarps, warpsAlongK,
                               kTiles, stepK, stages, splits),
          .kernel = {.header = "TileMatmul.cuh",
                     .threads = columnWarps * warpsAlongK * kWarpSize,
                     .residentBlocks = 2,
                     .sharedBytes = std::max(stages * stageBytes(stepK),
                                             warpsAlongK * rows * (columns + 4) * 4),
                     .wideEpilogue = !problem.epilogue.wideCode.empty()}};
}

Launch widenLaunch(CudaSources &sources, const Argument &weight, DataType weightType, int64_t rows,
                   int64_t sizeK, const Argument &widened, DataType type) {
  constexpr int64_t kThreads = 256;
  const CudaKernel kernel = {
      .name = "widen_weights",
      .header = "Quantized.cuh",
      .function = fmt::format("widenWeights<WidenShape{{.rows = {}, .sizeK = {}, .threads = {}}}>",
                              rows, sizeK, kThreads),
      .parameterType =
          fmt::format("WidenArguments<{}, {}>", cudaTypeName(type), cudaTypeName(weightType)),
      .threads = kThreads};
  const int64_t blocks = ceilDiv(rows * sizeK, kThreads * vectorWidth(weightType));
  return sources.add(kernel, {Extent::constant(blocks)}, {weight, widened});
}

} // namespace llmc
