// The matmuls of the backward pass, whose right factor runs along the result's columns.
#pragma once

#include "kernels/cpu/Multiplication.h"

namespace llmc::cpu {

/// Rows of `width` numbers.
struct Matrix {
  const void *data;
  int64_t width;
  DataType type = DataType::F32;
  /// If set, row r is stored as number assignments[r] / assignmentsPerRow.
  const int32_t *assignments = nullptr;
  int64_t assignmentsPerRow = 1;

  const void *address(int64_t row, int64_t column) const {
    const int64_t stored = assignments ? assignments[row] / assignmentsPerRow : row;
    return static_cast<const char *>(data) + (stored * width + column) * byteSize(type);
  }
  const float *floatsAt(int64_t row, int64_t column) const {
    return static_cast<const float *>(address(row, column));
  }
};

/// `left * right`, which is [rows, columns].
struct Gemm {
  Matrix left;  ///< [rows, K], or [K, rows] if leftTransposed. Always f32.
  Matrix right; ///< [K, columns].
  int64_t rows, columns, sizeK;
  bool leftTransposed = false;
};

inline constexpr int64_t kMaxBlockColumns = 384, kMaxBlockRows = 1536;

/// Cuts a result into blocks: as few as keep the threads even, since each packs its own factors.
class BlockGrid {
public:
  BlockGrid(int64_t rows, int64_t columns, int64_t threads, int64_t maxRows = kMaxBlockRows);
  int64_t count() const { return rowBlocks_ * columnBlocks_; }
  /// Its first column is even.
  Block operator[](int64_t index) const;

private:
  int64_t rows_, columns_, rowBlocks_, columnBlocks_;
};

/// Where a block's sums go.
struct Sums {
  float *first;
  int64_t stride;
  bool accumulate = false;
};

/// How much of the workspace, from its start, multiplyBlock() uses.
inline constexpr int64_t kBlockWorkspaceFloats = kWorkspaceFloats / 2;

void multiplyBlock(const Gemm &matmul, const Block &block, const Sums &sums, float *workspace);

/// The same, into its place in a whole result.
inline void multiplyBlockInto(const Gemm &matmul, const Block &block, float *result,
                              bool accumulate, float *workspace) {
  float *first = result + block.firstRow * matmul.columns + block.firstColumn;
  multiplyBlock(matmul, block, {first, matmul.columns, accumulate}, workspace);
}

/// The whole matmul, on all threads.
void multiplyMatrices(const Gemm &matmul, float *result, bool accumulate, Workers &workers);

} // namespace llmc::cpu
