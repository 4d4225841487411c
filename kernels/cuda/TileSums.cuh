// A block's sums of a few dozen rows with some columns of a matrix, at the speed of memory.
//
// Both factors pass through shared memory in stages. The weights are the tensor cores' A operand
// and the rows their B, so rows come in eights, and an 8-bit weight is widened once for all rows.
#pragma once

#include "kernels/cuda/Quantized.cuh"
#include "kernels/cuda/SumRun.cuh"
#include "kernels/cuda/TensorCore.cuh"

namespace llmc {

struct TileShape {
  int columns, sizeK;
  int rows; ///< In a block: a multiple of 8.
  int columnWarps, warpsAlongK;
  int tiles; ///< Of 16 columns, in a warp.
  int stepK; ///< Of a stage: a power of two, and at least 64 and 32 * warpsAlongK.
  int stages;
  int splits; ///< Blocks that share K.
};

template <TileShape kShape, typename T, typename Weight>
class TileSums {
public:
  static constexpr int kColumns = kShape.columnWarps * kShape.tiles * 16;
  static constexpr int kThreads = kShape.columnWarps * kShape.warpsAlongK * kWarpSize;

  /// Starts to fetch the first weights, and touches nothing else.
  LLMC_DEVICE TileSums(const Weight *matrix, int firstColumn, int split)
      : matrix_(matrix), firstColumn_(firstColumn), start_(split * kSteps * kStepK) {
#pragma unroll
    for (int step = 0; step < min(kStages - 1, kSteps); ++step)
      copyWeights(step, stages()[step]);
  }

  /// The block's row r, below `rows`, is row `inputRowOf(r)` of the input.
  template <typename RowOf>
  LLMC_DEVICE void add(const T *input, int rows, RowOf inputRowOf) {
    using Copy = CopyPlan<T, kShape.rows>;
    const T *sources[Copy::kPasses];
    Copy::forEachRow([&](int pass, int row) {
      sources[pass] = input + size_t(inputRowOf(min(row, rows - 1))) * kShape.sizeK;
    });
    const auto copyInput = [&](int step, Stage &stage) {
      const int k = start_ + step * kStepK + Copy::offset();
      Copy::forEachRow([&](int pass, int row) {
        copyAsync(&stage.input[row][Copy::offset()], sources[pass] + k, row < rows && inside(k));
      });
    };

#pragma unroll
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < kSteps)
        copyInput(step, stages()[step]);
      commitCopies(); // Even if empty, since awaitCopies counts groups.
    }
    int current = 0, freed = kStages - 1;
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      awaitCopies<kStages - 2>();
      if (const int next = step + kStages - 1; next < kSteps) {
        copyWeights(next, stages()[freed]);
        copyInput(next, stages()[freed]);
      }
      commitCopies();
      multiply(stages()[current]);
      freed = current;
      current = current + 1 == kStages ? 0 : current + 1;
    }
  }

  /// Calls `visit(row, run)` for each run of the block's columns, in each of its first `rows` rows.
  template <typename Visit>
  LLMC_DEVICE void forEachRun(int rows, Visit visit) const {
    // Four more columns put the rows that a warp writes at once in different banks.
    auto &results = dynamicShared<float[kShape.warpsAlongK][kShape.rows][kColumns + 4]>();
    awaitCopies();
#pragma unroll
    for (int tile = 0; tile < kShape.tiles; ++tile)
#pragma unroll
      for (int group = 0; group < kRowGroups; ++group)
#pragma unroll
        for (int index = 0; index < 4; ++index)
          results[warpAlongK()][group * 8 + 2 * indexInQuad() + index % 2]
                 [columnOf(tile) + quadIndex() + index / 2 * 8] = sums_[tile][group][index];
    __syncthreads();

    constexpr int kRuns = kColumns / kRunColumns;
#pragma unroll 1
    for (int index = threadIndex(); index < rows * kRuns; index += kThreads) {
      const int row = index / kRuns, local = index % kRuns * kRunColumns;
      SumRun<kShape.columns> run{firstColumn_ + local};
      if (run.column >= kShape.columns)
        continue;
#pragma unroll
      for (int warp = 0; warp < kShape.warpsAlongK; ++warp)
        run.addAligned(&results[warp][row][local]);
      visit(row, run);
    }
  }

private:
  static constexpr int kStages = kShape.stages, kStepK = kShape.stepK;
  static constexpr int kSteps = ceilDiv(kShape.sizeK, kStepK *kShape.splits);
  static constexpr int kRowGroups = kShape.rows / 8;

  /// Rows are padded by what a quad reads of one at a time, so that quads meet in no bank.
  struct alignas(16) Stage {
    Weight weights[kColumns][kStepK + kVectorWidth<Weight>];
    T input[kShape.rows][kStepK + kVectorWidth<Weight>];
  };

  /// Which Vectors of a stage's `kRows` rows this thread copies.
  template <typename Element, int kRows>
  struct CopyPlan {
    static constexpr int kThreadsPerRow = kStepK / kVectorWidth<Element>;
    static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
    static constexpr int kPasses = ceilDiv(kRows, kRowsPerPass);
    static_assert(kThreads % kThreadsPerRow == 0);

    LLMC_DEVICE static int offset() {
      return threadIndex() % kThreadsPerRow * kVectorWidth<Element>;
    }
    template <typename Visit>
    LLMC_DEVICE static void forEachRow(Visit visit) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        if (const int row = pass * kRowsPerPass + threadIndex() / kThreadsPerRow;
            kRows % kRowsPerPass == 0 || row < kRows)
          visit(pass, row);
    }
  };

  LLMC_DEVICE static Stage *stages() { return &dynamicShared<Stage>(); }
  LLMC_DEVICE static int warpAlongK() { return warpIndex() / kShape.columnWarps; }
  LLMC_DEVICE static int columnOf(int tile) {
    return (warpIndex() % kShape.columnWarps * kShape.tiles + tile) * 16;
  }
  LLMC_DEVICE static bool inside(int k) {
    return kShape.sizeK % (kStepK * kShape.splits) == 0 || k < kShape.sizeK;
  }

  /// What lies past an edge becomes zero.
  LLMC_DEVICE void copyWeights(int step, Stage &stage) const {
    using Copy = CopyPlan<Weight, kColumns>;
    const int k = start_ + step * kStepK + Copy::offset();
    const Weight *source = matrix_ + size_t(firstColumn_) * kShape.sizeK + k;
    Copy::forEachRow([&](int, int local) {
      const bool exists = kShape.columns % kColumns == 0 || firstColumn_ + local < kShape.columns;
      copyAsync(&stage.weights[local][Copy::offset()], source + local * kShape.sizeK,
                exists && inside(k));
    });
  }

  // These two load 32 steps along k. Of 8-bit weights a lane gets four neighbours, where the tensor
  // cores expect two pairs, so it takes the same four of the input.
  LLMC_DEVICE static void loadWeights(const Stage &stage, int tile, int k, FragmentA (&halves)[2]) {
    const Weight *start = &stage.weights[columnOf(tile) + laneIndex() % 16]
                                        [k + laneIndex() / 16 * kVectorWidth<Weight>];
    if constexpr (kQuantized<Weight>) {
      const FragmentA bytes = loadMatrices<false>(start);
#pragma unroll
      for (int half = 0; half < 2; ++half)
#pragma unroll
        for (int word = 0; word < 4; ++word)
          halves[half].words[word] =
              widenPair<T, Weight>(bytes.words[2 * half + word % 2], word / 2);
    } else {
      halves[0] = loadMatrices<false>(start);
      halves[1] = loadMatrices<false>(start + 16);
    }
  }
  LLMC_DEVICE static FragmentPairB loadInput(const Stage &stage, int group, int k) {
    if constexpr (kQuantized<Weight>) {
      const auto *quads = reinterpret_cast<const uint2 *>(
          &stage.input[group * 8 + quadIndex()][k + 4 * indexInQuad()]);
      const uint2 first = quads[0], second = quads[kQuadSize];
      return {{first.x, first.y}, {second.x, second.y}};
    } else {
      return asB(
          loadMatrices<false>(&stage.input[group * 8 + laneIndex() % 8][k + laneIndex() / 8 * 8]));
    }
  }

  LLMC_DEVICE void multiply(const Stage &stage) {
    constexpr int kWarpK = kStepK / kShape.warpsAlongK;
#pragma unroll
    for (int offset = 0; offset < kWarpK; offset += 32) {
      const int k = warpAlongK() * kWarpK + offset;
      FragmentA weights[kShape.tiles][2];
#pragma unroll
      for (int tile = 0; tile < kShape.tiles; ++tile)
        loadWeights(stage, tile, k, weights[tile]);
#pragma unroll
      for (int group = 0; group < kRowGroups; ++group) {
        const FragmentPairB input = loadInput(stage, group, k);
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
          for (int tile = 0; tile < kShape.tiles; ++tile)
            multiplyAdd<T>(sums_[tile][group], weights[tile][half],
                           half == 0 ? input.left : input.right);
      }
    }
  }

  const Weight *matrix_;
  int firstColumn_, start_;
  float sums_[kShape.tiles][kRowGroups][4] = {};
};

} // namespace llmc
