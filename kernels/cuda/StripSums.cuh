// A block's sums of 1 to 64 rows with some strips of a matrix, at the speed of memory.
//
// Codes, scales and rows pass through shared memory in stages. A strip is the tensor cores' A
// operand, as exact levels, and the rows are their B. Scales and offsets meet the f32 sums of each
// run of columns, so nothing is rounded to 16 bits and nothing overflows.
#pragma once

#include "kernels/cuda/InputFragment.cuh"
#include "kernels/cuda/Norm.cuh"
#include "kernels/cuda/Strips.cuh"
#include "kernels/cuda/SumRun.cuh"

namespace llmc {

struct StripShape {
  StripFormat format;
  int columns, sizeK;
  int rows; ///< In a block: 1, or a multiple of 8.
  int columnWarps, warpsAlongK;
  int strips; ///< In a warp.
  int stepK;  ///< Of a stage: a power of two, and at least 32 * warpsAlongK.
  int stages;
  int splits; ///< Blocks that share K.
  Norm norm;  ///< Only for one row, which then stays whole in shared memory, after the stages.
};

template <StripShape kShape, typename T>
class StripSums {
public:
  static constexpr int kStrips = kShape.columnWarps * kShape.strips;
  static constexpr int kColumns = kStrips * kStripRows;
  static constexpr int kThreads = kShape.columnWarps * kShape.warpsAlongK * kWarpSize;

  /// Starts to fetch the first weights, and touches nothing else. Past the matrix's last strip it
  /// fetches that one again.
  LLMC_DEVICE StripSums(const char *weights, int matrix, int columnBlock, int split)
      : firstColumn_(columnBlock * kColumns), start_(split * kSteps * kStepK) {
    constexpr int kOfMatrix = ceilDiv(kShape.columns, kStripRows);
    const int strip = min(columnBlock * kStrips + threadIndex() / kCopiers, kOfMatrix - 1);
    strip_ = weights + (size_t(matrix) * kOfMatrix + strip) * kFormat.bytes;
#pragma unroll
    for (int step = 0; step < min(kStages - 1, kSteps); ++step)
      copyWeights(step, stages()[step]);
  }

  /// The block's row r, below `rows`, is row `inputRowOf(r)` of the input.
  template <typename RowOf>
  LLMC_DEVICE void add(const T *input, int rows, RowOf inputRowOf) {
    constexpr int kPerRow = kStepK / kVectorWidth<T>, kVectors = kShape.rows * kPerRow;
    constexpr int kPasses = ceilDiv(kVectors, kThreads);
    const auto forEachVector = [](auto visit) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        if (const unsigned index = pass * kThreads + threadIndex();
            kVectors % kThreads == 0 || index < kVectors)
          visit(pass, static_cast<int>(index / kPerRow), index % kPerRow * kVectorWidth<T>);
    };
    const T *sources[kPasses];
    forEachVector([&](int pass, int row, int offset) {
      sources[pass] = input + size_t(inputRowOf(min(row, rows - 1))) * kShape.sizeK + offset;
    });
    run([&](int step, Stage &stage) {
      const int k = start_ + step * kStepK;
      forEachVector([&](int pass, int row, int offset) {
        copyAsync(&stage.input[row][offset], sources[pass] + k, row < rows && inside(k + offset));
      });
    });
  }

  /// A thread's share of the row, or of its gain.
  using Share = RowShare<kShape.sizeK, kVectorWidth<T>, kThreads>;

  LLMC_DEVICE void addNormed(const float *input, const Share &gain, const float *shift) {
    Share row;
    row.load(input);
    row.template normalize<kShape.norm>(gain, shift);
    row.store(wholeRow());
    run([](int, Stage &) {});
  }

  /// Calls `visit(row, run)` for each run of the block's columns, in each of its first `rows` rows.
  template <typename Visit>
  LLMC_DEVICE void forEachRun(int rows, Visit visit) const {
    // Eight more columns put the rows that a warp writes at once in different banks.
    auto &results = dynamicShared<float2[kShape.warpsAlongK][kShape.rows][kColumns / 2 + 4]>();
    awaitCopies();
#pragma unroll
    for (int strip = 0; strip < kShape.strips; ++strip)
#pragma unroll
      for (int group = 0; group < kRowGroups; ++group)
#pragma unroll
        for (int second = 0; second < min(kShape.rows, 2); ++second)
          if (kShape.rows > 1 || indexInQuad() == 0)
            results[warpAlongK()][group * 8 + 2 * indexInQuad() + second]
                   [stripOf(strip) * kStripRows / 2 + quadIndex()] = {
                       sums_[strip][group][second], sums_[strip][group][2 + second]};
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
        run.addAligned(&results[warp][row][local / 2].x);
      visit(row, run);
    }
  }

private:
  static constexpr StripFormat kFormat = kShape.format;
  using Codec = StripCodec<kFormat>;

  /// The largest power of two that divides `value`, up to `most`.
  static constexpr int evenPart(int value, int most) {
    return (value & -value) < most ? value & -value : most;
  }
  static constexpr int kStages = kShape.stages, kStepK = kShape.stepK;
  static constexpr int kSteps = ceilDiv(kShape.sizeK, kStepK *kShape.splits);
  static constexpr int kWarpK = kStepK / kShape.warpsAlongK, kRowGroups = ceilDiv(kShape.rows, 8);
  static constexpr int kCopiers = kThreads / kStrips; ///< Threads that copy one strip.
  static constexpr bool kNormed = kShape.norm.kind != NormKind::None;
  /// Groups may straddle stages, so a stage has a scale for every so many columns.
  static constexpr int kSpan = evenPart(kFormat.group, kStepK);
  /// Columns that the tensor cores sum before the scales apply.
  static constexpr int kRunK = kFormat.subColumns > 0 ? kFormat.subColumns
                                                      : evenPart(kSpan, evenPart(kWarpK, 64));
  /// A lane's two quads of a block are neighbours if that saves a load and mixes no scales.
  static constexpr bool kNeighbours = kFormat.bits < 8 && kRunK >= kBlockCodes;

  // A strip's part of a stage: its arrays in their order.
  static constexpr int kArrays = kFormat.offsets ? 2 : 1;
  static constexpr int kScalesBytes = kStepK / kSpan * Codec::kScaleBytes;
  static constexpr int kSubBytes = kFormat.subColumns > 0 ? kStepK / kRunK *kStripRows : 0;
  static constexpr int kSubsAt = kArrays * kScalesBytes, kCodesAt = kSubsAt + kArrays * kSubBytes;

  /// Rows are padded by what a quad reads of one at a time, so that quads meet in no bank.
  struct alignas(16) Stage {
    char strips[kStrips][kCodesAt + kStepK / kBlockCodes * Codec::kBlockBytes];
    T input[kShape.rows][(kNormed ? 0 : kStepK) + (kNeighbours ? 32 : 16)];
  };

  LLMC_DEVICE static Stage *stages() { return &dynamicShared<Stage>(); }
  LLMC_DEVICE static T *wholeRow() { return reinterpret_cast<T *>(stages() + kStages); }
  LLMC_DEVICE static unsigned warpAlongK() { return warpIndex() / kShape.columnWarps; }
  LLMC_DEVICE static int stripOf(int strip) {
    return warpIndex() % kShape.columnWarps * kShape.strips + strip;
  }
  LLMC_DEVICE static unsigned quadOf(unsigned half) {
    return kNeighbours ? 2 * indexInQuad() + half : kQuadSize * half + indexInQuad();
  }
  LLMC_DEVICE static bool inside(int k) {
    return kShape.sizeK % (kStepK * kShape.splits) == 0 || k < kShape.sizeK;
  }

  /// An array whose entries have `kBytes`: one for every `kFrom` columns in the strip, and for
  /// every `kTo` in the stage.
  template <int kBytes, int kFrom, int kTo = kFrom>
  LLMC_DEVICE static void copyArray(char *to, const char *from, unsigned k) {
    constexpr int kAll = kStepK / kTo * kBytes, kPass = kCopiers * sizeof(Vector);
#pragma unroll
    for (int pass = 0; pass < kAll; pass += kPass) {
      const unsigned at = pass + threadIndex() % kCopiers * sizeof(Vector);
      const unsigned column = k + at / kBytes * kTo;
      if ((pass + kPass <= kAll || at < kAll) && inside(column))
        copyAsync(to + at, kFrom == kTo ? from + k / kTo * kBytes + at
                                        : from + column / kFrom * kBytes + at % kBytes);
    }
  }

  LLMC_DEVICE void copyWeights(int step, Stage &stage) const {
    char *to = stage.strips[threadIndex() / kCopiers];
    const int k = start_ + step * kStepK;
    copyArray<Codec::kBlockBytes, kBlockCodes>(to + kCodesAt, strip_ + kFormat.codesAt, k);
#pragma unroll
    for (int array = 0; array < kArrays; ++array) {
      copyArray<Codec::kScaleBytes, kFormat.group, kSpan>(to + array * kScalesBytes,
                                                          strip_ + array * kFormat.offsetsAt, k);
      if constexpr (kFormat.subColumns > 0)
        copyArray<kStripRows, kRunK>(to + kSubsAt + array * kSubBytes,
                                     strip_ + (array ? kFormat.subOffsetsAt : kFormat.subScalesAt),
                                     k);
    }
  }

  template <typename CopyInput>
  LLMC_DEVICE void run(CopyInput copyInput) {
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

      const Stage &stage = stages()[current];
      const int firstK = start_ + step * kStepK;
      const T *input =
          kNormed ? wholeRow() + firstK : stage.input[kShape.rows > 1 ? quadIndex() : 0];
#pragma unroll
      for (int offset = 0; offset < kWarpK; offset += kRunK)
        if (const unsigned k = warpAlongK() * kWarpK + offset; inside(firstK + k))
          addRun(stage, input, k);
      freed = current;
      current = current + 1 == kStages ? 0 : current + 1;
    }
  }

  /// The run from the stage's column `k` on. `input` is the lane's row of the first eight.
  LLMC_DEVICE void addRun(const Stage &stage, const T *input, unsigned k) {
    using Operand = InputFragment<T>;
    constexpr int kHalves = kRunK / 16; // Of blocks: one matmul each.
    const auto blockOf = [&](int half) { return (k + 16 * half) / kBlockCodes; };
    const auto quadIn = [&](int half) { return quadOf(kHalves == 1 ? k / 16 % 2 : half % 2); };

    FragmentA levels[kShape.strips][kHalves];
    RunScales scales[kShape.strips];
#pragma unroll
    for (int strip = 0; strip < kShape.strips; ++strip) {
      const char *own = stage.strips[stripOf(strip)];
      const char *group = own + k / kSpan * Codec::kScaleBytes;
      const char *sub = own + kSubsAt + k / kRunK * kStripRows;
      scales[strip] = Codec::loadScales(group, group + kScalesBytes, sub, sub + kSubBytes);
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const uint2 codes =
            Codec::loadCodes(own + kCodesAt + blockOf(half) * Codec::kBlockBytes, quadIn(half));
#pragma unroll
        for (int word = 0; word < 4; ++word)
          levels[strip][half].words[word] = Codec::template widen<typename Operand::Factor>(
              word % 2 == 0 ? codes.x : codes.y, word / 2);
      }
    }

#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      float products[kShape.strips][4] = {}, inputSums[4] = {};
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const T *block =
            input + group * 8 * (sizeof(stage.input[0]) / sizeof(T)) + blockOf(half) * kBlockCodes;
        const Operand operand = kNeighbours ? Operand::ofEight(block + 8 * indexInQuad(), half % 2)
                                            : Operand::ofFour(block + 4 * quadIn(half));
#pragma unroll
        for (int strip = 0; strip < kShape.strips; ++strip)
          operand.multiplyInto(products[strip], levels[strip][half]);
        if constexpr (kFormat.offsets)
          operand.multiplyInto(inputSums, Operand::ones());
      }
#pragma unroll
      for (int strip = 0; strip < kShape.strips; ++strip)
#pragma unroll
        for (int index = 0; index < 4; ++index) {
          const auto own = [&](float2 both) { return index < 2 ? both.x : both.y; };
          sums_[strip][group][index] += own(scales[strip].scale) * products[strip][index];
          if constexpr (kFormat.offsets)
            sums_[strip][group][index] += own(scales[strip].offset) * inputSums[index];
        }
    }
  }

  const char *strip_; ///< That this thread copies.
  int firstColumn_, start_;
  float sums_[kShape.strips][kRowGroups][4] = {};
};

} // namespace llmc
