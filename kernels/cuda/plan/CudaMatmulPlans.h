// The kernels that plain and grouped matmuls share.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"

#include <optional>

namespace llmc {

/// The kernels' Norm.
std::string cudaNormText(const MatmulProblem &problem);

/// The kernel of RowMatmul.cuh.
struct RowMatmulPlan {
  CudaKernel kernel;
  int64_t blocks = 0; ///< For each row.
  std::string shape;  ///< The RowMatmulShape.
};
/// Of a grouped matmul. The defaults are a plain one's.
struct RowGrouping {
  int64_t assignmentsPerInput = 0;
  int64_t assignments = 1; ///< Of a token.
  int64_t matrices = 1;
};
/// Nothing if K is too much for a block's registers.
std::optional<RowMatmulPlan> planRowMatmul(const MatmulProblem &problem,
                                           const RowGrouping &grouping = {});

/// A TileShape of TileSums.cuh or a StripShape of StripSums.cuh, and what follows from it.
struct TilePlan {
  int64_t rows = 0, columnBlocks = 0, splits = 1;
  std::string shape;
  CudaKernel kernel; ///< Its header and sizes.
};
/// The row counts that a plan serves.
struct TileRange {
  int64_t firstRow = 0, lastRow = 0;
  int64_t tileRows = 0; ///< 16, 32 or 64. For strips also 1 or 8.
  /// Tiles of rows that run side by side. With more than one, K is not split.
  int64_t tiles = 1;
};
TilePlan planTiles(const MatmulProblem &problem, const TileRange &range,
                   const CudaSources &sources);

/// Writes 8-bit weights of [rows, K] to `widened` as `type`: in f32 with their scales.
Launch widenLaunch(CudaSources &sources, const Argument &weight, DataType weightType, int64_t rows,
                   int64_t sizeK, const Argument &widened, DataType type);

/// Whether there is a norm, and the kernel for one row has the registers to apply it.
bool stripsTakeNorm(const MatmulProblem &problem);
/// For a weight in groups. Each of a token's `assignments` has its own blocks.
TilePlan planStrips(const MatmulProblem &problem, const TileRange &range,
                    const CudaSources &sources, int64_t assignments = 1);
/// Writes the values of a weight in groups to `widened`, rounded to the factorType().
Launch widenStripsLaunch(CudaSources &sources, const MatmulProblem &problem,
                         const Argument &widened);

} // namespace llmc
