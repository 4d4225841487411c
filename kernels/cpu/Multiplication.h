// The work that plain and grouped matmuls hand to one thread: some rows times a block of columns.
#pragma once

#include "kernels/abi/Encoding.h"
#include "kernels/cpu/Arguments.h"
#include "kernels/cpu/AssignmentOrder.h"
#include "kernels/cpu/Workers.h"

namespace llmc::cpu {

inline constexpr int64_t kBlockColumns = 64;

/// One weight matrix, the rows that meet it, and where their sums go.
struct Multiplication {
  const float *input;
  const void *weight;
  DataType weightType;
  int64_t rows, columns, sizeK;
  EpilogueArguments epilogue;
  void *const *operands;
  /// If set, row r is assignment assignments[r] to the epilogue, and reads input row assignments[r]
  /// / assignmentsPerInput.
  const int32_t *assignments = nullptr;
  int64_t assignmentsPerInput = 1;
  const float *scales = nullptr; ///< One for each column of a weight that is quantized by row.
  Grouping grouping;
  bool roundsInput = false, needsWideInput = false;

  Encoding encoding() const { return {weightType, grouping}; }
  bool isInStrips() const { return encoding().isGrouped(); }
  int64_t columnBytes() const {
    return isInStrips() ? rowBytes(encoding(), sizeK) : sizeK * byteSize(weightType);
  }

  const float *inputRow(int64_t row) const {
    return input + (assignments ? assignments[row] / assignmentsPerInput : row) * sizeK;
  }

  /// Hands a row's sums to the epilogue. `first` is even, and `sums` has room for whole pairs.
  void finish(int64_t row, int64_t first, int64_t count, float *__restrict sums) const {
    for (int64_t column = 0; scales && column < count; ++column)
      sums[column] *= scales[first + column];
    if (epilogue.form == EpilogueArguments::kCall) {
      if (count % 2 != 0)
        sums[count] = 0;
      epilogue.function(operands, assignments ? assignments[row] : row, first / 2, (count + 1) / 2,
                        sums);
      return;
    }
    if (epilogue.form == EpilogueArguments::kAddResidual) {
      const float *residual = elementOf(1, row, first);
      for (int64_t column = 0; column < count; ++column)
        sums[column] += residual[column];
    }
    std::memcpy(elementOf(0, row, first), sums, count * sizeof(float));
  }

  /// For the forms other than kCall, whose operands are [rows, columns] f32.
  float *elementOf(int operand, int64_t row, int64_t column) const {
    return static_cast<float *>(operands[operand]) + row * columns + column;
  }
};

/// Of a weight that has `columns` in all, or null if it is not quantized by row.
inline const float *scalesOf(const Multiplication &work, int64_t columns) {
  if (!isQuantized(work.weightType) || work.isInStrips())
    return nullptr;
  const char *bytes = static_cast<const char *>(work.weight) + scalesOffset(columns, work.sizeK);
  return reinterpret_cast<const float *>(bytes);
}

/// `matmul` was read from `arguments`, where the epilogue's operands follow it.
template <typename Arguments>
Multiplication multiplicationOf(const Arguments &matmul, const uint64_t *arguments) {
  Multiplication work{.input = matmul.input,
                      .weight = matmul.weight,
                      .weightType = static_cast<DataType>(matmul.weightType),
                      .rows = matmul.rows,
                      .columns = matmul.columns,
                      .sizeK = matmul.sizeK,
                      .epilogue = matmul.epilogue,
                      .operands =
                          reinterpret_cast<void *const *>(arguments + kArgumentCount<Arguments>)};
  if constexpr (requires { matmul.grouping; }) {
    const auto &[columns, subColumns, scaleType, offsets, roundsInput, needsWideInput] =
        matmul.grouping;
    work.grouping = {static_cast<int32_t>(columns), static_cast<int32_t>(subColumns),
                     static_cast<DataType>(scaleType), offsets != 0};
    work.roundsInput = roundsInput != 0;
    work.needsWideInput = needsWideInput != 0;
  }
  return work;
}

/// One expert's matrix, and the assignments that chose it.
inline Multiplication multiplicationForExpert(const GroupedMatmulArguments &matmul,
                                              const uint64_t *arguments,
                                              const AssignmentOrder &order, int32_t expert) {
  Multiplication work = multiplicationOf(matmul, arguments);
  const int64_t firstColumn = expert * work.columns;
  if (const float *scales = scalesOf(work, matmul.experts * work.columns))
    work.scales = scales + firstColumn;
  work.weight = static_cast<const char *>(work.weight) + firstColumn * work.columnBytes();
  work.rows = order.countOf(expert);
  work.assignments = order.assignmentsOf(expert);
  work.assignmentsPerInput = matmul.assignmentsPerInput;
  return work;
}

void normalizeRow(const NormArguments &norm, const float *input, float *output, int64_t sizeK);

// Few rows: the weights stream through registers, and memory sets the pace.

/// The fewest columns that fill an epilogue's vectors.
inline constexpr int64_t kColumnStep = 16;

bool suitsStreaming(const Multiplication &work);
/// Normalises the rows and lays them out in `workspace`, where multiplyStreamed() expects them.
void arrangeRows(const Multiplication &work, const NormArguments &norm, float *workspace);
void multiplyStreamed(const Multiplication &work, int64_t firstColumn, int64_t columns,
                      const float *workspace);

// Many rows: the weights are packed into f32 panels, and arithmetic sets the pace.

inline constexpr int kPackedTileRows = 6;
inline constexpr int64_t kMaxPackedRows = 88 * kPackedTileRows;

/// How much of the weight is packed at once.
struct PanelShape {
  int64_t columns; ///< A multiple of kBlockColumns.
  int64_t sizeK;   ///< If less than the matmul's, the sums wait in the workspace between passes.
};
PanelShape panelShapeOf(const Multiplication &work, int64_t threads);

/// The part of a result that one task computes.
struct Block {
  int64_t firstRow, rows, firstColumn, columns;
};

/// Whether equal tasks would take over 5% longer than an even share, for want of a full last round.
constexpr bool idlesMuch(int64_t tasks, int64_t threads) {
  return roundUp(tasks, threads) * 20 > tasks * 21;
}

/// For at most kMaxPackedRows rows. `isPacked` says that the last use of `workspace` was for the
/// same columns.
void multiplyPacked(const Multiplication &work, const PanelShape &shape, const Block &block,
                    bool isPacked, float *workspace);
/// The whole matmul, on all threads.
void runPacked(const Multiplication &work, Workers &workers);

// Many rows on bf16 weights, where Workers::bf16 is set: the rows are rounded to bf16 too.

inline constexpr int64_t kMaxBf16SizeK = kWorkspaceFloats / kLinePairs;

inline bool suitsBf16(const Multiplication &work, const Workers &workers) {
  return workers.bf16.instructions && work.weightType == DataType::BF16 &&
         work.rows >= kBf16TileSize && work.sizeK <= kMaxBf16SizeK;
}
void runInBf16(const Multiplication &work, const NormArguments &norm, Workers &workers);

// A weight in strips, and any number of rows.

/// How many rows fit a workspace.
int64_t mostEncodedRows(const Multiplication &work);
/// Normalises and perhaps rounds the rows, into `workspace`.
void prepareEncodedRows(const Multiplication &work, const NormArguments &norm, int64_t firstRow,
                        int64_t rows, float *workspace);
/// The block starts with a strip, and its rows are those that were prepared last.
void multiplyEncoded(const Multiplication &work, const Block &block, float *workspace);

} // namespace llmc::cpu
