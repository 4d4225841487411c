// The m16n8k16 tensor-core matmul of 16-bit types, with f32 sums.
//
// A warp is 8 quads of 4 lanes. With q = quadIndex() and i = 2 * indexInQuad(), a lane holds
//   of A [16, 16]: the pairs that start at (q, i), (q + 8, i), (q, i + 8) and (q + 8, i + 8);
//   of B [16, 8]:  the pairs that run down from (i, q) and (i + 8, q);
//   of the sums [16, 8]: (q, i), (q, i + 1), (q + 8, i) and (q + 8, i + 1).
// A sum does not care how its terms are numbered. So when both operands come straight from global
// memory, a lane loads 8 neighbours along k from each, and spends them over two matmuls.
#pragma once

#include "kernels/cuda/Memory.cuh"
#include "kernels/cuda/Reduce.cuh"

namespace llmc {

inline constexpr int kQuadSize = 4;
LLMC_DEVICE int quadIndex() { return laneIndex() / kQuadSize; }
LLMC_DEVICE int indexInQuad() { return laneIndex() % kQuadSize; }

struct FragmentA {
  unsigned words[4];
};
struct FragmentB {
  unsigned words[2];
};
/// Two tiles side by side: B [16, 16].
struct FragmentPairB {
  FragmentB left, right;
};

template <typename T>
LLMC_DEVICE void multiplyAdd(float (&sums)[4], const FragmentA &a, const FragmentB &b) {
#define LLMC_MMA(type)                                                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[0]),       \
        "r"(b.words[1]))
  if constexpr (kSame<T, bf16>)
    LLMC_MMA("bf16");
  else
    LLMC_MMA("f16");
#undef LLMC_MMA
}

/// 32 steps along k, from Vectors that start at k = 8 * indexInQuad(): of A's rows q and q + 8,
/// and of B's column q.
template <typename T>
LLMC_DEVICE void multiplyAddVectors(float (&sums)[4], const Vector &upper, const Vector &lower,
                                    const Vector &column) {
#pragma unroll
  for (int word = 0; word < 4; word += 2)
    multiplyAdd<T>(
        sums, {upper.words[word], lower.words[word], upper.words[word + 1], lower.words[word + 1]},
        {column.words[word], column.words[word + 1]});
}

/// Tiles `n` and `n + 1` of sums lie in the lanes just as one tile of A does.
template <typename T, int kN>
LLMC_DEVICE FragmentA roundToA(const float (&sums)[kN][4], int n) {
  FragmentA a;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    const float *pair = &sums[n + word / 2][word % 2 * 2];
    a.words[word] = packPair<T>(pair[0], pair[1]);
  }
  return a;
}

/// Four 8 x 8 matrices in shared memory. Each run of 8 lanes names the rows of one.
template <bool kTranspose>
LLMC_DEVICE FragmentA loadMatrices(const void *row) {
  FragmentA loaded;
#define LLMC_LDMATRIX(option)                                                                      \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];"        \
               : "=r"(loaded.words[0]), "=r"(loaded.words[1]), "=r"(loaded.words[2]),              \
                 "=r"(loaded.words[3])                                                             \
               : "r"(sharedAddress(row))                                                           \
               : "memory")
  if constexpr (kTranspose)
    LLMC_LDMATRIX(".trans");
  else
    LLMC_LDMATRIX("");
#undef LLMC_LDMATRIX
  return loaded;
}

LLMC_DEVICE FragmentPairB asB(const FragmentA &loaded) {
  return {{loaded.words[0], loaded.words[1]}, {loaded.words[2], loaded.words[3]}};
}

/// Rows in shared memory. An odd count of Vectors in each puts any 8 rows in different banks.
template <typename T, int kRows, int kColumns>
struct alignas(16) SharedTile {
  static_assert(kColumns % (2 * kVectorWidth<T>) == 0);
  T at[kRows][kColumns + kVectorWidth<T>];

  LLMC_DEVICE T *place(int row, int column) const { return const_cast<T *>(&at[row][column]); }

  /// The 16 x 16 elements from (row, column), where rows run along m.
  LLMC_DEVICE FragmentA loadA(int row, int column) const {
    return loadMatrices<false>(place(row + laneIndex() % 16, column + laneIndex() / 16 * 8));
  }
  /// Where rows run along k.
  LLMC_DEVICE FragmentA loadTransposedA(int row, int column) const {
    const int lane = laneIndex();
    return loadMatrices<true>(place(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
  }
  /// Where rows run along n, as a weight's and the keys' do.
  LLMC_DEVICE FragmentPairB loadB(int row, int column) const {
    const int lane = laneIndex();
    return asB(
        loadMatrices<false>(place(row + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8)));
  }
  /// Where rows run along k, as the values' do.
  LLMC_DEVICE FragmentPairB loadTransposedB(int row, int column) const {
    return asB(loadMatrices<true>(place(row + laneIndex() % 16, column + laneIndex() / 16 * 8)));
  }
};

} // namespace llmc
