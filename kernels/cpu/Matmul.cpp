// Cuts a matmul into tasks.
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"

#include <algorithm>
#include <utility>

namespace llmc::cpu {
namespace {

/// Each thread's columns are cut into tasks that halve in size. Few claims then do most of the
/// work, and the small tasks that are stolen let the threads end together.
class HalvingTasks {
public:
  /// Every cut is a multiple of `step` columns.
  HalvingTasks(const Multiplication &work, int64_t threads, int64_t step)
      : columns_(work.columns), step_(step), steps_(ceilDiv(columns_, step)),
        shares_(std::min(threads, steps_)) {
    constexpr int64_t kLeastBytes = int64_t{24} * 1024;
    const int64_t leastSteps = ceilDiv(kLeastBytes, step * work.columnBytes());
    while ((steps_ / shares_) >> tasksInShare_ >= leastSteps)
      ++tasksInShare_;
  }

  int64_t count() const { return shares_ * tasksInShare_; }

  /// Also right for count().
  int64_t firstColumnOf(int64_t task) const {
    const int64_t share = task / tasksInShare_;
    const int64_t begin = steps_ * share / shares_, end = steps_ * (share + 1) / shares_;
    return std::min((end - ((end - begin) >> task % tasksInShare_)) * step_, columns_);
  }

private:
  int64_t columns_, step_, steps_, shares_, tasksInShare_ = 1;
};

void runStreamed(const Multiplication &work, const NormArguments &norm, Workers &workers) {
  const HalvingTasks cuts(work, workers.count(), kColumnStep);
  workers.share(cuts.count(), [&](Tasks &tasks) {
    // Each thread normalises the few rows for itself, which is quicker than meeting the others.
    arrangeRows(work, norm, tasks.workspace());
    while (const auto task = tasks.next()) {
      const int64_t first = cuts.firstColumnOf(*task);
      multiplyStreamed(work, first, cuts.firstColumnOf(*task + 1) - first, tasks.workspace());
    }
  });
}

/// Each thread prepares the rows that it meets, so there are parts enough for few to share any.
void runEncoded(const Multiplication &work, const NormArguments &norm, Workers &workers) {
  constexpr int64_t kLeastRows = 32, kColumnsForEachThread = 512, kTileRows = 4;
  const int64_t most = mostEncodedRows(work), step = most >= kTileRows ? kTileRows : 1;
  const int64_t wanted = std::clamp<int64_t>(workers.count() * kColumnsForEachThread / work.columns,
                                             1, ceilDiv(work.rows, kLeastRows));
  const int64_t partRows =
      roundUp(ceilDiv(work.rows, std::max(wanted, ceilDiv(work.rows, most / step * step))), step);
  const int64_t parts = ceilDiv(work.rows, partRows);
  // A tile of rows may be two strips wide.
  const HalvingTasks cuts(work, workers.count() / std::gcd<int64_t>(workers.count(), parts),
                          (work.rows > kTileRows ? 2 : 1) * kStripRows);
  workers.share(parts * cuts.count(), [&](Tasks &tasks) {
    int64_t preparedRow = -1;
    while (const auto task = tasks.next()) {
      const int64_t row = *task / cuts.count() * partRows,
                    rows = std::min(partRows, work.rows - row);
      if (std::exchange(preparedRow, row) != row)
        prepareEncodedRows(work, norm, row, rows, tasks.workspace());
      const int64_t cut = *task % cuts.count(), first = cuts.firstColumnOf(cut);
      multiplyEncoded(work, {row, rows, first, cuts.firstColumnOf(cut + 1) - first},
                      tasks.workspace());
    }
  });
}

/// A thread that keeps its panels can take the rows in small parts, which evens the threads out.
/// If each part packs the weights again, there are only as many as the threads need.
int64_t countRowParts(const Multiplication &work, const PanelShape &shape, int64_t threads) {
  constexpr int64_t kLeastRows = 48;
  if (shape.sizeK >= work.sizeK)
    return std::max<int64_t>(work.rows / kLeastRows, 1);
  const int64_t columnBlocks = ceilDiv(work.columns, shape.columns);
  int64_t parts = ceilDiv(work.rows, kMaxPackedRows);
  while (idlesMuch(parts * columnBlocks, threads) && work.rows / (parts + 1) >= kLeastRows)
    ++parts;
  return parts;
}

} // namespace

void runPacked(const Multiplication &work, Workers &workers) {
  const PanelShape shape = panelShapeOf(work, workers.count());
  const int64_t parts = countRowParts(work, shape, workers.count());
  const auto rowAt = [&](int64_t part) {
    return std::min(roundUp(work.rows * part / parts, kPackedTileRows), work.rows);
  };
  workers.share(ceilDiv(work.columns, shape.columns) * parts, [&](Tasks &tasks) {
    int64_t packedColumn = -1;
    while (const auto task = tasks.next()) {
      const int64_t column = *task / parts * shape.columns, row = rowAt(*task % parts);
      const Block block{row, rowAt(*task % parts + 1) - row, column,
                        std::min(shape.columns, work.columns - column)};
      multiplyPacked(work, shape, block, column == packedColumn, tasks.workspace());
      packedColumn = column;
    }
  });
}

void runMatmul(const uint64_t *arguments, Workers &workers) {
  const auto matmul = readArguments<MatmulArguments>(arguments);
  Multiplication work = multiplicationOf(matmul, arguments);
  work.scales = scalesOf(work, work.columns);
  if (work.isInStrips()) {
    if (work.rows > 0)
      runEncoded(work, matmul.norm, workers);
    return;
  }
  if (suitsBf16(work, workers)) {
    runInBf16(work, matmul.norm, workers);
    return;
  }
  if (suitsStreaming(work)) {
    runStreamed(work, matmul.norm, workers);
    return;
  }
  if (matmul.norm.kind != NormArguments::kNone) {
    constexpr int64_t kLeastRows = 8;
    workers.split(work.rows, kLeastRows, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        normalizeRow(matmul.norm, work.inputRow(row), matmul.normalized + row * work.sizeK,
                     work.sizeK);
    });
    work.input = matmul.normalized;
  }
  runPacked(work, workers);
}

} // namespace llmc::cpu
