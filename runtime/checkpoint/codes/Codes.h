// Quantized values in the one form that every file is read into, and every device weight made from.
#pragma once

#include "kernels/abi/Encoding.h"

#include <vector>

namespace llmc {

/// No encoding changes its scales within so many columns.
inline constexpr int64_t kRunCodes = kBlockCodes / 2;

/// The terms of the formula in Encoding.h. The floats are exact in the encoding's scale type.
struct RunScale {
  float scale = 0, offset = 0;
  int8_t subScale = 1, subOffset = 1;
};

struct Rectangle {
  int64_t firstRow = 0, rows = 0, firstColumn = 0, columns = 0;
};

/// A rectangle of a matrix, in whole blocks of kBlockCodes columns.
struct Codes {
  int64_t rows = 0, columns = 0;
  std::vector<uint8_t> codes; ///< [rows, columns]: unsigned levels, or the bits of small floats.
  std::vector<RunScale> runs; ///< [rows, columns / kRunCodes]. Each of a group repeats its scale.

  /// Leaves the contents unspecified.
  void resize(int64_t newRows, int64_t newColumns) {
    rows = newRows;
    columns = newColumns;
    codes.resize(rows * columns);
    runs.resize(rows * columns / kRunCodes);
  }
  uint8_t *codesAt(int64_t row, int64_t column) { return &codes[row * columns + column]; }
  const uint8_t *codesAt(int64_t row, int64_t column) const {
    return &codes[row * columns + column];
  }
  RunScale *runsAt(int64_t row, int64_t column) {
    return &runs[(row * columns + column) / kRunCodes];
  }
  const RunScale *runsAt(int64_t row, int64_t column) const {
    return &runs[(row * columns + column) / kRunCodes];
  }
};

/// Copies `part` of `from` to a row and a column of `to`, where its rows lie `rowStep` apart.
void copyCodes(const Codes &from, const Rectangle &part, Codes &to, int64_t row, int64_t column,
               int64_t rowStep = 1);

/// Writes the values of one row.
void dequantizeRow(const Encoding &encoding, const Codes &codes, int64_t row, float *values);

/// Writes the StripLayout of kStripRows rows from `firstRow` on. Rows past the end are zero.
void packStrip(const Encoding &encoding, const Codes &codes, int64_t firstRow, std::byte *strip);

} // namespace llmc
