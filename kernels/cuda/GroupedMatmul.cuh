// A mixture of experts' matmul for many rows: one kernel sorts the assignments by expert and cuts
// them into tiles, and the next multiplies each tile by its expert's matrix.
#pragma once

#include "kernels/cuda/BlockMatmul.cuh"
#include "kernels/cuda/WideEpilogue.cuh"

namespace llmc {

/// A run of the sorted assignments that share an expert.
struct AssignmentTile {
  int expert, first;
  int count; ///< 0 for a tile that is not needed.
};

struct SortAssignmentsShape {
  int experts, threads;
  int tileRows;
};

struct SortAssignmentsArguments {
  const int *experts;     ///< [assignments]. -1 is another rank's.
  int *sortedAssignments; ///< [assignments]
  AssignmentTile *tiles;  ///< [tileCount]
  long long assignments, tileCount;
};

/// A counting sort. The order within an expert varies, but no assignment's sums depend on it.
/// Grid: one block.
template <SortAssignmentsShape kShape>
LLMC_DEVICE void sortAssignments(const SortAssignmentsArguments &arguments) {
  constexpr int kThreads = kShape.threads;
  __shared__ int byExpert[kShape.experts]; // First its count, then its next free place.
  const int assignments = static_cast<int>(arguments.assignments);
  followEarlierKernels();

  for (int expert = threadIndex(); expert < kShape.experts; expert += kThreads)
    byExpert[expert] = 0;
  __syncthreads();
  for (int assignment = threadIndex(); assignment < assignments; assignment += kThreads)
    if (const int expert = arguments.experts[assignment]; expert >= 0)
      atomicAdd(&byExpert[expert], 1);
  __syncthreads();

  int assignmentsPlaced = 0, tilesPlaced = 0;
  for (int start = 0; start < kShape.experts; start += kThreads) {
    const int expert = start + threadIndex();
    const int count = expert < kShape.experts ? byExpert[expert] : 0;
    const PrefixSum<int> assignmentSum = blockPrefixSum<kThreads>(count);
    const PrefixSum<int> tileSum = blockPrefixSum<kThreads>(ceilDiv(count, kShape.tileRows));
    const int first = assignmentsPlaced + assignmentSum.before;
    if (expert < kShape.experts)
      byExpert[expert] = first;
    AssignmentTile *tile = arguments.tiles + tilesPlaced + tileSum.before;
#pragma unroll 1
    for (int done = 0; done < count; done += kShape.tileRows)
      *tile++ = {expert, first + done, min(count - done, kShape.tileRows)};
    assignmentsPlaced += assignmentSum.total;
    tilesPlaced += tileSum.total;
  }
  for (int tile = tilesPlaced + threadIndex(); tile < arguments.tileCount; tile += kThreads)
    arguments.tiles[tile] = {};
  __syncthreads();

  for (int assignment = threadIndex(); assignment < assignments; assignment += kThreads)
    if (const int expert = arguments.experts[assignment]; expert >= 0)
      arguments.sortedAssignments[atomicAdd(&byExpert[expert], 1)] = assignment;
}

struct GroupedMatmulShape {
  int columns, sizeK, assignmentsPerInput;
  int stages;        ///< Of the pipeline through shared memory.
  bool transposed;   ///< Whether a matrix is [K, columns].
  bool columnsFirst; ///< Whether the grid's x counts blocks of columns, or tiles.
};

template <typename T, typename Weight, typename Epilogue>
struct GroupedMatmulArguments {
  const T *input;
  const Weight *weight;
  const int *sortedAssignments;
  const AssignmentTile *tiles;
  Epilogue epilogue;
};

/// Grid: tiles and blocks of columns. Neighbours along x share their weights or their input in L2.
template <GroupedMatmulShape kShape, typename T, typename Epilogue>
LLMC_DEVICE void groupedMatmul(const GroupedMatmulArguments<T, T, Epilogue> &arguments) {
  using Stage = MatmulStage<T, false, kShape.transposed>;
  constexpr int kThreads = kMatmulThreads, kStages = kShape.stages, kSizeK = kStageK<T>;
  followEarlierKernels();
  const AssignmentTile tile = arguments.tiles[kShape.columnsFirst ? blockIdx.y : blockIdx.x];
  if (tile.count == 0)
    return;

  const int *assignments = arguments.sortedAssignments + tile.first;
  const int firstColumn = (kShape.columnsFirst ? blockIdx.x : blockIdx.y) * kGroupedTile;
  const T *matrix = arguments.weight + size_t(tile.expert) * kShape.columns * kShape.sizeK;

  using Inputs = typename Stage::Left;
  using Weights = typename Stage::Right;
  int inputRows[kCopyPasses];
#pragma unroll
  for (int pass = 0; pass < kCopyPasses; ++pass)
    inputRows[pass] =
        assignments[min(Inputs::copiedRow(pass), tile.count - 1)] / kShape.assignmentsPerInput;
  const auto fetch = [&](Stage &stage, int step) {
    const int k = step * kSizeK;
#pragma unroll
    for (int pass = 0; pass < kCopyPasses; ++pass) {
      stage.left.template copy<kShape.sizeK>(pass, arguments.input, inputRows[pass], k,
                                             Inputs::copiedRow(pass) < tile.count);
      if constexpr (kShape.transposed) {
        const int row = k + Weights::copiedRow(pass);
        stage.right.template copy<kShape.columns>(pass, matrix, min(row, kShape.sizeK - 1),
                                                  firstColumn, row < kShape.sizeK);
      } else {
        int column = firstColumn + Weights::copiedRow(pass);
        if constexpr (kShape.columns % kGroupedTile != 0)
          column = min(column, kShape.columns - 1);
        stage.right.template copy<kShape.sizeK>(pass, matrix, column, k, true);
      }
    }
  };
  WarpSums sums;
  sums.addStages<Stage, kStages>(ceilDiv(kShape.sizeK, kSizeK), tile.count, fetch);

  // Through shared memory, so that the epilogue is compiled once and its stores are contiguous.
  using Results = float2[kGroupedTile][kGroupedTile / 2 + 4];
  static_assert(sizeof(Results) <= kStages * sizeof(Stage));
  Results &results = dynamicShared<Results>();
  awaitCopies();
#pragma unroll
  for (int m = 0; m < 4; ++m)
#pragma unroll
    for (int n = 0; n < 4; ++n)
#pragma unroll
      for (int half = 0; half < 2; ++half)
        results[sums.rowOf(m, half)][sums.columnOf(n) / 2] = {sums.tiles[m][n][2 * half],
                                                              sums.tiles[m][n][2 * half + 1]};
  __syncthreads();

  constexpr bool kWide = requires { Epilogue::kLoads; };
  constexpr int kOwnColumns = kWide ? kRunColumns : 2, kRowThreads = kGroupedTile / kOwnColumns;
  const int pair = threadIndex() % kRowThreads * (kOwnColumns / 2), column = firstColumn + 2 * pair;
  if (column >= kShape.columns)
    return;
#pragma unroll 1
  for (int row = threadIndex() / kRowThreads; row < tile.count; row += kThreads / kRowThreads) {
    const float2 *own = &results[row][pair];
    const int assignment = assignments[row];
    if constexpr (kWide)
      finishRows<1>(arguments.epilogue, assignment, 1, assignment + 1, column / kRunColumns,
                    [&](int, float *into) {
                      unpack<float>(*reinterpret_cast<const Vector *>(own), into);
                      unpack<float>(*reinterpret_cast<const Vector *>(own + 2), into + 4);
                    });
    else
      arguments.epilogue(assignment, column / 2, own->x, column + 1 < kShape.columns ? own->y : 0);
  }
}

} // namespace llmc
