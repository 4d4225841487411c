// Plain and grouped matmuls of a few dozen rows at a time, with 16-bit or 8-bit weights.
#pragma once

#include "kernels/cuda/GroupedMatmul.cuh"
#include "kernels/cuda/TileSums.cuh"

namespace llmc {

template <typename T, typename Weight, typename Epilogue>
struct TileMatmulArguments {
  const T *input;
  const Weight *weight;
  float *partials; ///< [rows, splits, columns], for finishSums. Unused without splits.
  long long rows;
  Epilogue epilogue;
};

/// Grid: splits of each tile of rows, blocks of columns. Neighbours share weights through L2.
template <TileShape kShape, typename T, typename Weight, typename Epilogue>
LLMC_DEVICE void tileMatmul(const TileMatmulArguments<T, Weight, Epilogue> &arguments) {
  using Sums = TileSums<kShape, T, Weight>;
  const int split = blockIdx.x % kShape.splits, firstRow = blockIdx.x / kShape.splits * kShape.rows;
  const int rows = min(static_cast<int>(arguments.rows) - firstRow, kShape.rows);
  releaseNextKernel();
  Sums sums(arguments.weight, blockIdx.y * Sums::kColumns, split);
  waitForEarlierKernels();

  sums.add(arguments.input, rows, [&](int row) { return firstRow + row; });
  sums.forEachRun(rows, [&](int row, auto &run) {
    if constexpr (kShape.splits > 1) {
      run.store(arguments.partials +
                (size_t(firstRow + row) * kShape.splits + split) * kShape.columns);
    } else {
      if constexpr (kQuantized<Weight>)
        run.scale(scalesOf(arguments.weight, kShape.columns, kShape.sizeK));
      run.finish(arguments.epilogue, firstRow + row);
    }
  });
}

struct GroupedTileShape {
  TileShape tile;
  int experts, assignmentsPerInput;
};

/// Follows sortAssignments. Grid: tiles of assignments, blocks of columns.
template <GroupedTileShape kShape, typename T, typename Weight, typename Epilogue>
LLMC_DEVICE void groupedTileMatmul(const GroupedMatmulArguments<T, Weight, Epilogue> &arguments) {
  constexpr TileShape kTile = kShape.tile;
  using Sums = TileSums<kTile, T, Weight>;
  static_assert(kTile.splits == 1);
  followEarlierKernels();
  const AssignmentTile tile = arguments.tiles[blockIdx.x];
  if (tile.count == 0)
    return;

  const int *assignments = arguments.sortedAssignments + tile.first;
  const size_t firstOfMatrix = size_t(tile.expert) * kTile.columns;
  Sums sums(arguments.weight + firstOfMatrix * kTile.sizeK, blockIdx.y * Sums::kColumns, 0);
  sums.add(arguments.input, tile.count,
           [&](int row) { return assignments[row] / kShape.assignmentsPerInput; });
  sums.forEachRun(tile.count, [&](int row, auto &run) {
    if constexpr (kQuantized<Weight>)
      run.scale(scalesOf(arguments.weight, kShape.experts * kTile.columns, kTile.sizeK) +
                firstOfMatrix);
    run.finish(arguments.epilogue, assignments[row]);
  });
}

} // namespace llmc
