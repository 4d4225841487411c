// Puts the parts of a collective in order, before or after the call.
#pragma once

#include "kernels/cpu/Workers.h"

#include <cstddef>

namespace llmc::cpu {

inline constexpr char kInterleaveKernel[] = "cpu.interleave";

/// `output[column, row] = input[row, column]`, where an entry is a run of bytes.
struct InterleaveWords {
  const std::byte *input;
  std::byte *output;
  int64_t rows, columns, runBytes;
};

void runInterleave(const uint64_t *words, Workers &workers);

} // namespace llmc::cpu
