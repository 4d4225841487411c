// The work that plain and grouped products hand to one thread: some rows times a block of columns.
#pragma once

#include "kernels/cpu/SlotOrder.h"
#include "kernels/cpu/Words.h"
#include "kernels/cpu/Workers.h"

namespace llmc::cpu {

inline constexpr int64_t kBlockColumns = 64;

/// One weight matrix, the rows that meet it, and where their sums go.
struct Multiplication {
  const float *input;
  const void *weight;
  DataType weightType;
  int64_t rows, columns, depth;
  EpilogueWords epilogue;
  void *const *operands;
  /// If set, row r is slot slots[r] to the epilogue, and reads input row slots[r] / slotsPerInput.
  const int32_t *slots = nullptr;
  int64_t slotsPerInput = 1;
  const float *scales = nullptr; ///< One for each column of a quantized weight.
  ProductMethod method;

  int64_t columnBytes() const { return depth * byteSize(weightType); }

  const float *inputRow(int64_t row) const {
    return input + (slots ? slots[row] / slotsPerInput : row) * depth;
  }

  /// Hands a row's sums to the epilogue. `first` is even, and `sums` has room for whole pairs.
  void finish(int64_t row, int64_t first, int64_t count, float *__restrict sums) const {
    for (int64_t column = 0; scales && column < count; ++column)
      sums[column] *= scales[first + column];
    if (epilogue.form == EpilogueWords::kCall) {
      if (count % 2 != 0)
        sums[count] = 0;
      epilogue.function(operands, slots ? slots[row] : row, first / 2, (count + 1) / 2, sums);
      return;
    }
    if (epilogue.form == EpilogueWords::kAddResidual) {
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

/// Of a weight that has `columns` in all, or null if it is not quantized.
inline const float *scalesOf(const Multiplication &work, int64_t columns) {
  if (!isQuantized(work.weightType))
    return nullptr;
  const char *bytes = static_cast<const char *>(work.weight) + scalesOffset(columns, work.depth);
  return reinterpret_cast<const float *>(bytes);
}

/// `product` was read from `words`, where the epilogue's operands follow it.
template <typename Words>
Multiplication multiplicationOf(const Words &product, const uint64_t *words) {
  return {.input = product.input,
          .weight = product.weight,
          .weightType = static_cast<DataType>(product.weightType),
          .rows = product.rows,
          .columns = product.columns,
          .depth = product.depth,
          .epilogue = product.epilogue,
          .operands = reinterpret_cast<void *const *>(words + kWordCount<Words>)};
}

/// One expert's matrix, and the slots that chose it.
inline Multiplication multiplicationForExpert(const GroupedProductWords &product,
                                              const uint64_t *words, const SlotOrder &order,
                                              int32_t expert) {
  Multiplication work = multiplicationOf(product, words);
  const int64_t firstColumn = expert * work.columns;
  if (const float *scales = scalesOf(work, product.experts * work.columns))
    work.scales = scales + firstColumn;
  work.weight = static_cast<const char *>(work.weight) + firstColumn * work.columnBytes();
  work.rows = order.countOf(expert);
  work.slots = order.slotsOf(expert);
  work.slotsPerInput = product.slotsPerInput;
  return work;
}

void normalizeRow(const NormWords &norm, const float *input, float *output, int64_t depth);

// Few rows: the weights stream through registers, and memory sets the pace.

/// The fewest columns that fill an epilogue's vectors.
inline constexpr int64_t kColumnStep = 16;

bool suitsStreaming(const Multiplication &work);
/// Normalises the rows and lays them out in `workspace`, where multiplyStreamed() expects them.
void arrangeRows(const Multiplication &work, const NormWords &norm, float *workspace);
void multiplyStreamed(const Multiplication &work, int64_t firstColumn, int64_t columns,
                      const float *workspace);

// Many rows: the weights are packed into f32 panels, and arithmetic sets the pace.

inline constexpr int kPackedTileRows = 6;
inline constexpr int64_t kMaxPackedRows = 88 * kPackedTileRows;

/// How much of the weight is packed at once.
struct PanelShape {
  int64_t columns; ///< A multiple of kBlockColumns.
  int64_t depth;   ///< If less than the product's, the sums wait in the workspace between passes.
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
/// The whole product, on all threads.
void runPacked(const Multiplication &work, Workers &workers);

} // namespace llmc::cpu
