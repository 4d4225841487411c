// A block's 128 x 128 sums of a matmul, whose factors pass through shared memory in stages.
#pragma once

#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

/// A block's rows, and its columns.
inline constexpr int kGroupedTile = 128;
inline constexpr int kMatmulThreads = 256;
/// Vectors that each thread copies of each factor in a stage.
inline constexpr int kCopyPasses = 4;
template <typename T>
inline constexpr int kStageK = 8 * kVectorWidth<T>;

/// One factor's part of a stage, laid out as in global memory: [kGroupedTile, kStageK], or the
/// reverse if `kTransposed`.
template <typename T, bool kTransposed>
class StageFactor {
  static constexpr int kRows = kTransposed ? kStageK<T> : kGroupedTile;
  static constexpr int kColumns = kTransposed ? kGroupedTile : kStageK<T>;
  static constexpr int kThreadsPerRow = kColumns / kVectorWidth<T>;

public:
  /// The stored row that this thread copies a Vector of.
  LLMC_DEVICE static int copiedRow(int pass) {
    return threadIndex() / kThreadsPerRow + pass * (kRows / kCopyPasses);
  }

  /// Starts to fill that row from `matrix[row]`, from `firstColumn` on. What lies past the matrix's
  /// `kWidth` becomes zero, and so does everything unless `wanted`.
  template <int kWidth>
  LLMC_DEVICE void copy(int pass, const T *matrix, int row, int firstColumn, bool wanted) {
    const int offset = threadIndex() % kThreadsPerRow * kVectorWidth<T>;
    const int column = firstColumn + offset;
    const T *source = matrix + size_t(row) * kWidth;
    T *destination = &tile_.at[copiedRow(pass)][offset];
    if constexpr (kWidth % kVectorWidth<T> == 0) {
      const bool inside = kWidth % kColumns == 0 || column < kWidth;
      copyAsync(destination, source + (inside ? column : 0), inside && wanted);
    } else { // Rows do not start on a Vector's boundary.
#pragma unroll 1
      for (int index = 0; index < kVectorWidth<T>; ++index)
        destination[index] = wanted && column + index < kWidth ? source[column + index] : T{};
    }
  }

  // `index` is a row of the sums for the left factor, and a column for the right.
  LLMC_DEVICE T at(int index, int k) const {
    return kTransposed ? tile_.at[k][index] : tile_.at[index][k];
  }
  LLMC_DEVICE FragmentA loadA(int index, int k) const {
    return kTransposed ? tile_.loadTransposedA(k, index) : tile_.loadA(index, k);
  }
  LLMC_DEVICE FragmentPairB loadB(int index, int k) const {
    return kTransposed ? tile_.loadTransposedB(k, index) : tile_.loadB(index, k);
  }

private:
  SharedTile<T, kRows, kColumns> tile_;
};

template <typename T, bool kLeftTransposed, bool kRightTransposed>
struct MatmulStage {
  using Element = T;
  using Left = StageFactor<T, kLeftTransposed>;
  using Right = StageFactor<T, kRightTransposed>;
  Left left;
  Right right;
};

/// A warp's 64 rows by 32 columns, as 4 x 4 tensor-core tiles.
struct WarpSums {
  float tiles[4][4][4] = {};
  int firstRow = warpIndex() / 4 * 64, firstColumn = warpIndex() % 4 * 32;

  /// The whole block's pipeline, in dynamic shared memory. `fetch(stage, step)` starts a step's
  /// copies. Tiles that lie wholly past `rows` are skipped.
  template <typename Stage, int kStages, typename Fetch>
  LLMC_DEVICE void addStages(int steps, int rows, Fetch fetch) {
    Stage *stages = &dynamicShared<Stage>();
    const auto startStep = [&](int step) {
      if (step < steps)
        fetch(stages[step % kStages], step);
      commitCopies(); // Even if empty, since awaitCopies counts groups.
    };
#pragma unroll
    for (int step = 0; step < kStages - 1; ++step)
      startStep(step);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      awaitCopies<kStages - 2>();
      startStep(step + kStages - 1); // Into the stage that the last step used.
      if (firstRow >= rows)
        continue;
      if constexpr (kSame<typename Stage::Element, float>)
        addPlainly(stages[step % kStages], rows);
      else
        addOnTensorCores(stages[step % kStages], rows);
    }
  }

  LLMC_DEVICE int rowOf(int m, int half) const {
    return firstRow + m * 16 + half * 8 + quadIndex();
  }
  LLMC_DEVICE int columnOf(int n) const { return firstColumn + n * 8 + 2 * indexInQuad(); }

private:
  template <typename Stage, typename T = typename Stage::Element>
  LLMC_DEVICE void addOnTensorCores(const Stage &stage, int rows) {
#pragma unroll
    for (int k = 0; k < kStageK<T>; k += 16) {
      const FragmentPairB b[] = {stage.right.loadB(firstColumn, k),
                                 stage.right.loadB(firstColumn + 16, k)};
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        if (firstRow + m * 16 >= rows)
          continue;
        const FragmentA a = stage.left.loadA(firstRow + m * 16, k);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          multiplyAdd<T>(tiles[m][2 * half], a, b[half].left);
          multiplyAdd<T>(tiles[m][2 * half + 1], a, b[half].right);
        }
      }
    }
  }

  /// Tensor cores would round f32 inputs, so these take plain multiplies in the same layout.
  template <typename Stage>
  LLMC_DEVICE void addPlainly(const Stage &stage, int rows) {
#pragma unroll 1
    for (int k = 0; k < kStageK<float>; ++k)
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        if (firstRow + m * 16 >= rows)
          continue;
#pragma unroll
        for (int n = 0; n < 4; ++n)
#pragma unroll
          for (int index = 0; index < 4; ++index)
            tiles[m][n][index] +=
                stage.left.at(rowOf(m, index / 2), k) * stage.right.at(columnOf(n) + index % 2, k);
      }
  }
};

} // namespace llmc
