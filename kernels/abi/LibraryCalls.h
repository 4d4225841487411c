// The arguments of the library calls that the CUDA device makes. Artifacts hold them, so a
// new one goes at the end, and a call may leave it out.
#pragma once

#include <cstdint>

namespace llmc {

inline constexpr char kCublasMatmul[] = "cublaslt.product";

/// Where a matrix lies, from its address on. All zeros is dense and row-major.
struct CublasMatrixArguments {
  int64_t offset = 0;     ///< Elements before its first.
  int64_t stride = 0;     ///< Elements from one stored row to the next, or 0 for no gap.
  int64_t transposed = 0; ///< 1 if its two axes are swapped in memory. Not for the output.
};

/// `output[rows, columns] = input[rows, sizeK] * weight[columns, sizeK]^T + addend`, summed in true
/// f32. A call may leave out all the arguments from `inputLayout` on.
struct CublasMatmulArguments {
  uint64_t input, weight, output;
  uint64_t addend; ///< Of the output's shape, type and layout, or 0 for none.
  int64_t rows, columns, sizeK;
  int64_t inputType;  ///< A DataType, the weight's too.
  int64_t outputType; ///< The input's type, or F32.
  CublasMatrixArguments inputLayout, weightLayout, outputLayout;
  /// Taken from `rows` and `sizeK`, for a chunk that starts part of the way through a step. If
  /// nothing is left of either, the call does nothing.
  int64_t skippedRows, skippedK;
};

} // namespace llmc
