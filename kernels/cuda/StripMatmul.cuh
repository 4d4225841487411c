// Plain and grouped matmuls of weights that lie in strips.
#pragma once

#include "kernels/cuda/GroupedMatmul.cuh"
#include "kernels/cuda/StripSums.cuh"

namespace llmc {

template <typename Input, typename Epilogue>
struct StripMatmulArguments {
  const Input *input;
  const char *weight;
  const float *gain, *shift;
  float *partials; ///< [rows, splits, columns], for finishSums. Unused without splits.
  long long rows;
  Epilogue epilogue;
};

/// Grid: splits of each tile of rows, blocks of columns. Neighbours share weights through L2.
template <StripShape kShape, typename T, typename Input, typename Epilogue>
LLMC_DEVICE void stripMatmul(const StripMatmulArguments<Input, Epilogue> &arguments) {
  using Sums = StripSums<kShape, T>;
  const int split = blockIdx.x % kShape.splits, firstRow = blockIdx.x / kShape.splits * kShape.rows;
  const int rows = min(static_cast<int>(arguments.rows) - firstRow, kShape.rows);
  releaseNextKernel();
  Sums sums(arguments.weight, 0, blockIdx.y, split);
  if constexpr (kShape.norm.kind != NormKind::None) {
    typename Sums::Share gain;
    gain.load(arguments.gain);
    waitForEarlierKernels();
    sums.addNormed(arguments.input, gain, arguments.shift);
  } else {
    waitForEarlierKernels();
    sums.add(arguments.input, rows, [&](int row) { return firstRow + row; });
  }
  sums.forEachRun(rows, [&](int row, auto &run) {
    if constexpr (kShape.splits > 1)
      run.store(arguments.partials +
                (size_t(firstRow + row) * kShape.splits + split) * kShape.columns);
    else
      run.finish(arguments.epilogue, firstRow + row);
  });
}

template <typename T, typename Epilogue>
struct ExpertStripArguments {
  const T *input;
  const char *weight;
  const int *experts; ///< [assignments]
  Epilogue epilogue;
};

/// Each assignment reads its expert's matrix by itself. Grid: assignments, blocks of columns.
template <StripShape kShape, int kAssignmentsPerInput, typename T, typename Epilogue>
LLMC_DEVICE void expertStripMatmul(const ExpertStripArguments<T, Epilogue> &arguments) {
  static_assert(kShape.rows == 1 && kShape.splits == 1);
  followEarlierKernels();
  const int assignment = blockIdx.x;
  const int expert = arguments.experts[assignment];
  if (expert < 0) // Another rank has it.
    return;
  StripSums<kShape, T> sums(arguments.weight, expert, blockIdx.y, 0);
  sums.add(arguments.input, 1, [&](int) { return assignment / kAssignmentsPerInput; });
  sums.forEachRun(1, [&](int, auto &run) { run.finish(arguments.epilogue, assignment); });
}

/// Follows sortAssignments. Grid: tiles of assignments, blocks of columns.
template <StripShape kShape, int kAssignmentsPerInput, typename T, typename Epilogue>
LLMC_DEVICE void groupedStripMatmul(const GroupedMatmulArguments<T, char, Epilogue> &arguments) {
  static_assert(kShape.splits == 1);
  followEarlierKernels();
  const AssignmentTile tile = arguments.tiles[blockIdx.x];
  if (tile.count == 0)
    return;

  const int *assignments = arguments.sortedAssignments + tile.first;
  StripSums<kShape, T> sums(arguments.weight, tile.expert, blockIdx.y, 0);
  sums.add(arguments.input, tile.count,
           [&](int row) { return assignments[row] / kAssignmentsPerInput; });
  sums.forEachRun(tile.count,
                  [&](int row, auto &run) { run.finish(arguments.epilogue, assignments[row]); });
}

} // namespace llmc
