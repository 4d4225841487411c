// `D = alpha * op(A) * op(B) + beta * C`, as plain loops over column-major matrices.
#pragma once

#include "test/cuda-standin/machine/GlobalMemory.h"

#include <library_types.h>

namespace llmc::standin {

struct Matrix {
  cudaDataType type = CUDA_R_32F;
  uint64_t rows = 0, columns = 0;
  uint64_t stride = 0; ///< Elements from one column to the next.
  bool transposed = false;
  uint64_t address = 0;

  uint64_t elementBytes() const { return type == CUDA_R_32F ? 4 : 2; }
  uint64_t height() const { return transposed ? columns : rows; }
  uint64_t width() const { return transposed ? rows : columns; }
};

struct Matmul {
  Matrix a, b, c, d;
  float alpha = 1, beta = 0;
  /// Splits K, with the fault of cuBLAS 12.6.3 to 13.4: the terms past a multiple of 64 are lost.
  bool splits = false;

  /// Faults unless the types and shapes are ones that cuBLASLt documents.
  void check() const;
  void run(GlobalMemory &memory, const Accessor &accessor) const;
};

} // namespace llmc::standin
