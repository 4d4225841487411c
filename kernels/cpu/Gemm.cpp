// Cuts the matmuls of the backward pass into tasks.
#include "kernels/cpu/Gemm.h"

#include "kernels/cpu/AssignmentOrder.h"
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/TrainingArguments.h"

namespace llmc::cpu {
namespace {

/// An epilogue gets its sums from the rest of the workspace. Those of a shallow matmul are little
/// work, and had better still be in the cache.
int64_t maxRowsBeforeEpilogue(int64_t sizeK) {
  constexpr int64_t kShallowK = 64, kShallowRows = 96;
  static_assert(kBlockWorkspaceFloats + kMaxPackedRows * kMaxBlockColumns <= kWorkspaceFloats);
  return sizeK <= kShallowK ? kShallowRows : kMaxPackedRows;
}

/// For a weight that is [K, columns].
Gemm transposedMatmulOf(const Multiplication &work) {
  return {
      .left = {work.input, work.sizeK, DataType::F32, work.assignments, work.assignmentsPerInput},
      .right = {work.weight, work.columns, work.weightType},
      .rows = work.rows,
      .columns = work.columns,
      .sizeK = work.sizeK};
}

void multiplyAndFinish(const Multiplication &work, const Block &block, float *workspace) {
  const Sums sums{workspace + kBlockWorkspaceFloats, roundUp(block.columns, kBlockColumns)};
  multiplyBlock(transposedMatmulOf(work), block, sums, workspace);
  for (int64_t row = 0; row < block.rows; ++row)
    work.finish(block.firstRow + row, block.firstColumn, block.columns,
                sums.first + row * sums.stride);
}

/// Experts differ in their work, so there must be several tasks for each thread.
int64_t tasksForEachExpert(int64_t experts, const Workers &workers) {
  return ceilDiv(int64_t{4} * workers.count(), std::max<int64_t>(experts, 1));
}

} // namespace

BlockGrid::BlockGrid(int64_t rows, int64_t columns, int64_t threads, int64_t maxRows)
    : rows_(rows), columns_(columns), rowBlocks_(ceilDiv(rows, maxRows)),
      columnBlocks_(ceilDiv(columns, kMaxBlockColumns)) {
  constexpr int64_t kLeastRows = 48;
  const int64_t columnSteps = ceilDiv(columns, kBlockColumns);
  while (idlesMuch(count(), threads)) {
    const bool canCutRows = rows / (rowBlocks_ + 1) >= kLeastRows;
    const bool canCutColumns = columnBlocks_ < columnSteps;
    if (canCutRows && (!canCutColumns || rows / rowBlocks_ >= columns / columnBlocks_))
      ++rowBlocks_;
    else if (canCutColumns)
      ++columnBlocks_;
    else
      break;
  }
}

Block BlockGrid::operator[](int64_t index) const {
  const auto rowAt = [&](int64_t block) { return rows_ * block / rowBlocks_; };
  const auto columnAt = [&](int64_t block) {
    const int64_t steps = ceilDiv(columns_, kBlockColumns) * block / columnBlocks_;
    return std::min(steps * kBlockColumns, columns_);
  };
  const int64_t down = index / columnBlocks_, across = index % columnBlocks_;
  return {rowAt(down), rowAt(down + 1) - rowAt(down), columnAt(across),
          columnAt(across + 1) - columnAt(across)};
}

void multiplyMatrices(const Gemm &matmul, float *result, bool accumulate, Workers &workers) {
  const BlockGrid grid(matmul.rows, matmul.columns, workers.count());
  workers.share(grid.count(), [&](Tasks &tasks) {
    while (const auto task = tasks.next())
      multiplyBlockInto(matmul, grid[*task], result, accumulate, tasks.workspace());
  });
}

void runTransposedMatmul(const uint64_t *arguments, Workers &workers) {
  const auto matmul = readArguments<TransposedMatmulArguments>(arguments);
  const Multiplication work = multiplicationOf(matmul, arguments);
  if (work.epilogue.form == EpilogueArguments::kStore) {
    multiplyMatrices(transposedMatmulOf(work), work.elementOf(0, 0, 0), false, workers);
    return;
  }
  const BlockGrid grid(work.rows, work.columns, workers.count(), maxRowsBeforeEpilogue(work.sizeK));
  workers.share(grid.count(), [&](Tasks &tasks) {
    while (const auto task = tasks.next())
      multiplyAndFinish(work, grid[*task], tasks.workspace());
  });
}

void runGroupedTransposedMatmul(const uint64_t *arguments, Workers &workers) {
  const auto matmul = readArguments<GroupedMatmulArguments>(arguments);
  const AssignmentOrder order = sortAssignments(
      matmul.assignmentExperts, matmul.rows * matmul.chosen, matmul.experts, matmul.order);
  const int64_t busyCount = std::ssize(order.busyExperts);
  const BlockGrid columnBlocks(1, matmul.columns, tasksForEachExpert(busyCount, workers));

  workers.share(busyCount * columnBlocks.count(), [&](Tasks &tasks) {
    while (const auto task = tasks.next()) {
      const int32_t expert = order.busyExperts[*task / columnBlocks.count()];
      const Multiplication work = multiplicationForExpert(matmul, arguments, order, expert);
      const int64_t step =
          ceilDiv(work.rows, ceilDiv(work.rows, maxRowsBeforeEpilogue(work.sizeK)));
      Block block = columnBlocks[*task % columnBlocks.count()];
      for (; block.firstRow < work.rows; block.firstRow += step) {
        block.rows = std::min(step, work.rows - block.firstRow);
        multiplyAndFinish(work, block, tasks.workspace());
      }
    }
  });
}

void runOuterProduct(const uint64_t *arguments, Workers &workers) {
  const auto outer = readArguments<OuterProductArguments>(arguments);
  multiplyMatrices({.left = {outer.gradient, outer.columns},
                    .right = {outer.input, outer.sizeK},
                    .rows = outer.columns,
                    .columns = outer.sizeK,
                    .sizeK = outer.rows,
                    .leftTransposed = true},
                   outer.output, outer.accumulate != 0, workers);
}

void runGroupedOuterProduct(const uint64_t *arguments, Workers &workers) {
  const auto outer = readArguments<GroupedOuterProductArguments>(arguments);
  const AssignmentOrder order = sortAssignments(outer.assignmentExperts, outer.rows * outer.chosen,
                                                outer.experts, outer.order);
  const BlockGrid grid(outer.columns, outer.sizeK,
                       tasksForEachExpert(std::ssize(order.busyExperts), workers));

  workers.share(outer.experts * grid.count(), [&](Tasks &tasks) {
    while (const auto task = tasks.next()) {
      const int64_t expert = *task / grid.count();
      const int32_t *assignments = order.assignmentsOf(expert);
      multiplyBlockInto({.left = {outer.gradient, outer.columns, DataType::F32, assignments},
                         .right = {outer.input, outer.sizeK, DataType::F32, assignments,
                                   outer.assignmentsPerInput},
                         .rows = outer.columns,
                         .columns = outer.sizeK,
                         .sizeK = order.countOf(expert),
                         .leftTransposed = true},
                        grid[*task % grid.count()],
                        outer.output + expert * outer.columns * outer.sizeK, outer.accumulate != 0,
                        tasks.workspace());
    }
  });
}

} // namespace llmc::cpu
