// The processors' own multiplications of bf16, which a matmul of many rows may use.
#pragma once

#include <cstdint>

namespace llmc::cpu {

/// Two bf16 that are neighbours along K. The first is in the low bits.
using Bf16Pair = uint32_t;

/// A tile has this many columns of the weight, and as many rows of the input.
inline constexpr int64_t kBf16TileSize = 32;
/// The pairs in a cache line, and so in an AVX-512 vector and in a row of an AMX register.
inline constexpr int64_t kLinePairs = 16;

struct Bf16Tile {
  const Bf16Pair *weights; ///< [pairs / kLinePairs, columns, kLinePairs].
  const Bf16Pair *inputs;  ///< [pairs, rows].
  int64_t pairs;           ///< A multiple of kLinePairs.
  float *sums;             ///< [columns, rows], with columns `sumStride` apart.
  int64_t sumStride;
  bool resume; ///< Whether to add to the sums.
};

/// A thread multiplies between a start() and a stop().
struct Bf16Instructions {
  void (*start)();
  void (*multiply)(const Bf16Tile &tile);
  void (*stop)();
};

// Each is null where the processor or the operating system lacks them.
const Bf16Instructions *findAvx512Bf16();
/// Also asks Linux to let this process use AMX's registers.
const Bf16Instructions *findAmxBf16();

inline constexpr int64_t kRoundedInputPairs = int64_t{4} << 20;

/// Matmuls use none unless `instructions` is set.
struct Bf16Option {
  const Bf16Instructions *instructions = nullptr;
  Bf16Pair *roundedInputs = nullptr; ///< kRoundedInputPairs for all threads, aligned to a page.
};

} // namespace llmc::cpu
