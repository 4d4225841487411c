// The gradient of a mixture of experts' weights: one kernel lists each expert's assignments, and
// the next sums over them.
#pragma once

#include "kernels/cuda/BlockMatmul.cuh"

namespace llmc {

/// An expert's part of the listed assignments.
struct AssignmentRange {
  int first, count;
};

struct ListAssignmentsArguments {
  const int *experts;      ///< [assignments]
  int *listedAssignments;  ///< [assignments]
  AssignmentRange *ranges; ///< [experts]
  long long assignments;
};

/// Unlike sortAssignments, keeps an expert's assignments in ascending order, since here they are
/// the terms of one sum. Grid: experts.
template <int kThreads>
LLMC_DEVICE void listAssignments(const ListAssignmentsArguments &arguments) {
  const int expert = blockIdx.x, assignments = static_cast<int>(arguments.assignments);
  followEarlierKernels();

  int lower = 0;
  for (int assignment = threadIndex(); assignment < assignments; assignment += kThreads)
    lower += arguments.experts[assignment] < expert;
  AssignmentRange range = {blockReduce<Sum, kThreads>(lower), 0};
  for (int start = 0; start < assignments; start += kThreads * kItemsPerThread)
    range.count += listMatches<kThreads>(
        arguments.listedAssignments + range.first + range.count, start, assignments,
        [&](int assignment) { return arguments.experts[assignment] == expert; });
  if (threadIndex() == 0)
    arguments.ranges[expert] = range;
}

struct GroupedOuterProductShape {
  int columns, sizeK, assignmentsPerInput;
  int stages; ///< Of the pipeline through shared memory.
  bool accumulate;
};

template <typename T>
struct GroupedOuterProductArguments {
  const T *gradient, *input;
  const int *listedAssignments;
  const AssignmentRange *ranges;
  float *output;
};

/// Grid: blocks of K, blocks of columns, experts.
template <GroupedOuterProductShape kShape, typename T>
LLMC_DEVICE void groupedOuterProduct(const GroupedOuterProductArguments<T> &arguments) {
  using Stage = MatmulStage<T, true, true>;
  const int firstK = blockIdx.x * kGroupedTile, firstColumn = blockIdx.y * kGroupedTile;
  const int expert = blockIdx.z;
  followEarlierKernels();
  const AssignmentRange range = arguments.ranges[expert];
  if (kShape.accumulate && range.count == 0)
    return;

  const auto fetch = [&](Stage &stage, int step) {
    const auto termOf = [&](int pass) { return step * kStageK<T> + Stage::Left::copiedRow(pass); };
    // All loads come first: the compiler cannot move one above a copy.
    int assignments[kCopyPasses];
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass)
      assignments[pass] =
          arguments.listedAssignments[range.first + min(termOf(pass), range.count - 1)];
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      const bool wanted = termOf(pass) < range.count;
      stage.left.template copy<kShape.columns>(pass, arguments.gradient, assignments[pass],
                                               firstColumn, wanted);
      stage.right.template copy<kShape.sizeK>(
          pass, arguments.input, assignments[pass] / kShape.assignmentsPerInput, firstK, wanted);
    }
  };
  WarpSums sums;
  sums.addStages<Stage, kShape.stages>(ceilDiv(range.count, kStageK<T>),
                                       kShape.columns - firstColumn, fetch);

  float *matrix = arguments.output + size_t(expert) * kShape.columns * kShape.sizeK;
#pragma unroll
  for (int m = 0; m < 4; ++m)
#pragma unroll
    for (int n = 0; n < 4; ++n)
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        const int column = firstColumn + sums.rowOf(m, index / 2);
        const int sizeK = firstK + sums.columnOf(n) + index % 2;
        if (column >= kShape.columns || sizeK >= kShape.sizeK)
          continue;
        float &result = matrix[size_t(column) * kShape.sizeK + sizeK];
        result = kShape.accumulate ? result + sums.tiles[m][n][index] : sums.tiles[m][n][index];
      }
}

} // namespace llmc
