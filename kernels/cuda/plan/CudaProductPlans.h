// The kernels that plain and grouped products share.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"

#include <optional>

namespace llmc {

/// The kernels' Norm.
std::string cudaNormText(const ProductProblem &problem);

/// The kernel of RowProduct.cuh.
struct RowProductPlan {
  CudaKernel kernel;
  int64_t blocks = 0; ///< For each row.
};
/// Of a grouped product. The defaults are a plain one's.
struct RowGrouping {
  int64_t slotsPerInput = 0;
  int64_t slots = 1; ///< Of a token.
  int64_t matrices = 1;
};
/// Nothing if the depth is too much for a block's registers.
std::optional<RowProductPlan> planRowProduct(const ProductProblem &problem,
                                             const RowGrouping &grouping = {});

/// A TileShape of TileSums.cuh, and what follows from it.
struct TilePlan {
  int64_t rows = 0, columnBlocks = 0, splits = 1;
  std::string shape;
  CudaKernel kernel; ///< Its header and sizes.
};
/// The row counts that a plan serves.
struct TileRange {
  int64_t firstRow = 0, lastRow = 0;
  int64_t tileRows = 0; ///< 16, 32 or 64.
  /// Tiles of rows that run side by side. With more than one, the depth is not split.
  int64_t tiles = 1;
};
TilePlan planTiles(const ProductProblem &problem, const TileRange &range,
                   const CudaSources &sources);

/// Writes 8-bit weights of [rows, depth] to `widened` as `type`: in f32 with their scales.
Launch widenLaunch(CudaSources &sources, const Argument &weight, DataType weightType, int64_t rows,
                   int64_t depth, const Argument &widened, DataType type);

} // namespace llmc
