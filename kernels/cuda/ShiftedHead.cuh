// The head and its cross-entropy with no pass over the logits, for a type with f32's range.
//
// The matmul's own kernel turns each logit into E = exp(logit - shift), where a row's shift is
// known beforehand, from its target's logit. With S the row's sum of E, the logits' gradient is
// (E - S at the target) * lossWeight / S. So one element of E is mended, and the factor goes to the
// small side of each matmul that follows. If a logit is too far above the shift for f32, the shift
// is raised and the matmul runs again.
#pragma once

#include "kernels/cuda/WarpgroupMatmul.cuh"

namespace llmc {

struct ShiftedHeadShape {
  WarpgroupMatmulShape matmul; ///< Its columns are the vocabulary, of any size.
  int stride;                  ///< Of the rows of E: a multiple of 8.
  float softCap;
  bool inputGradient, weightGradient;
};

struct alignas(16) HeadRow {
  float targetLogit; ///< As the matmul rounded it, like every other term of S.
  float shift;       ///< In base 2.
  float factor;      ///< lossWeight / S
};

/// Over one tile's columns of a row.
struct alignas(8) TileSummary {
  float total; ///< Of E.
  float peak;  ///< Of the logits.
};

template <typename T>
struct ShiftedHeadArguments {
  const T *input, *weight; ///< For the whole step, like the next four.
  const int *targets;
  const float *lossWeights;
  float *logprobs, *inputGradient;
  T *powers;      ///< E, times the soft cap's slope: [rows in the chunk, stride].
  T *scaledInput; ///< Each row of the chunk times its factor, for the weight's gradient.
  HeadRow *headRows;
  TileSummary *summaries; ///< [rows in the chunk, tiles across]
  int *overflowed;
  TensorMap *maps;
  long long firstRow, endRow; ///< Of the chunk, which may be empty.
  long long repeats;          ///< The matmul is to run only if a shift was raised.
};

template <ShiftedHeadShape kShape, typename T>
struct ShiftedHead {
  static constexpr int kVocabulary = kShape.matmul.columns, kSizeK = kShape.matmul.sizeK;
  static constexpr int kTiles = ceilDiv(kVocabulary, kShape.matmul.tileColumns);
  static constexpr bool kDifferentiates = kShape.inputGradient || kShape.weightGradient;
  /// The target's E starts as 2^-64, and no E may pass 2^70. That allows a loss of 92.
  static constexpr float kHeadroom = 64, kMostExponent = 70;

  const ShiftedHeadArguments<T> &arguments;

  LLMC_DEVICE int rows() const { return static_cast<int>(arguments.endRow - arguments.firstRow); }

  LLMC_DEVICE static float cap(float logit) { return capLogit<T>(logit, kShape.softCap); }
  LLMC_DEVICE static float capSlope(float capped) { return logitCapSlope(capped, kShape.softCap); }
  LLMC_DEVICE static float exponentOf(float logit, float shift) {
    return fmaf(logit, kLog2E, -shift);
  }

  // As the epilogue of a WarpgroupMatmul:

  static constexpr int kLoads = 0;
  static constexpr bool kRoundsSums = true;

  /// A lane has the sums of rows `row` and `row + 8`, in the tile that starts at `firstColumn`.
  template <int kCount, typename Leave>
  LLMC_DEVICE void round(const float (&sums)[kCount][4], int row, int firstColumn,
                         Leave leave) const {
    keepTargetLogits(sums, row, firstColumn);
    if (firstColumn + 8 * kCount <= kVocabulary)
      exponentiate<8 * kCount>(sums, row, firstColumn, leave);
    else
      exponentiate<kVocabulary % (8 * kCount)>(sums, row, firstColumn, leave);
  }

  template <typename Memory>
  LLMC_DEVICE void operator()(Memory &memory, int row, int run, const float *sums) const {
    if constexpr (kDifferentiates)
      memory.template store<T>(arguments.powers + size_t(row) * kShape.stride + run * kRunColumns,
                               sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6],
                               sums[7]);
  }

  // What a warp does for one row of the chunk, in this order:

  LLMC_DEVICE void findShift(int row) const {
    const T *weights = arguments.weight + size_t(targetOf(row)) * kSizeK;
    float sum = 0;
    forEachInput(row, [&](int first, const float (&inputs)[8]) {
      float factors[8];
      loadFloats(weights + first, factors);
#pragma unroll
      for (int index = 0; index < 8; ++index)
        sum += inputs[index] * factors[index];
    });
    const float logit = cap(warpReduce<Sum>(sum));
    if (laneIndex() != 0)
      return;
    // Without a loss, all of E is 0.
    arguments.headRows[row].shift = lossWeightOf(row) == 0 ? 1e30F : exponentOf(logit, -kHeadroom);
    if (row == 0)
      *arguments.overflowed = 0;
  }

  LLMC_DEVICE void raiseShift(int row) const {
    const float peak = overTiles<Max>(row, &TileSummary::peak, -infinity());
    if (float &shift = arguments.headRows[row].shift;
        laneIndex() == 0 && exponentOf(peak, shift) > kMostExponent) {
      shift = peak * kLog2E;
      *arguments.overflowed = 1;
    }
  }

  LLMC_DEVICE void finish(int row) const {
    const float total = overTiles<Sum>(row, &TileSummary::total, 0), lossWeight = lossWeightOf(row);
    const float factor = lossWeight == 0 ? 0 : lossWeight / total;
    if (laneIndex() == 0) {
      HeadRow &known = arguments.headRows[row];
      known.factor = factor;
      const float own = exponentOf(known.targetLogit, known.shift);
      arguments.logprobs[arguments.firstRow + row] =
          lossWeight == 0 ? 0 : (own - log2f(total)) * kLn2;
      if constexpr (kDifferentiates)
        arguments.powers[size_t(row) * kShape.stride + targetOf(row)] =
            fromFloat<T>((fastExp2(own) - total) * capSlope(known.targetLogit));
    }
    if constexpr (kShape.weightGradient)
      forEachInput(row, [&](int first, float (&inputs)[8]) {
#pragma unroll
        for (float &input : inputs)
          input *= factor;
        storeVector(arguments.scaledInput + size_t(row) * kSizeK + first, pack<T>(inputs));
      });
  }

  LLMC_DEVICE void scaleGradient(int row) const {
    const float factor = arguments.headRows[row].factor;
    auto *gradient =
        reinterpret_cast<float4 *>(arguments.inputGradient + (arguments.firstRow + row) * kSizeK);
#pragma unroll 4
    for (int index = laneIndex(); index < kSizeK / 4; index += kWarpSize) {
      const float4 sums = gradient[index];
      gradient[index] = {sums.x * factor, sums.y * factor, sums.z * factor, sums.w * factor};
    }
  }

private:
  LLMC_DEVICE int targetOf(int row) const {
    return clamp(arguments.targets[arguments.firstRow + row], 0, kVocabulary - 1);
  }
  LLMC_DEVICE float lossWeightOf(int row) const {
    return arguments.lossWeights[arguments.firstRow + row];
  }

  /// Few tiles hold a row's target, so the search is seldom run.
  template <int kCount>
  LLMC_DEVICE void keepTargetLogits(const float (&sums)[kCount][4], int row,
                                    int firstColumn) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = row + 8 * half;
      const unsigned column = targetOf(min(own, rows() - 1)) - firstColumn;
      if (own >= rows() || column >= 8 * kCount || column % 8 / 2 != indexInQuad())
        continue;
      float sum = 0;
#pragma unroll
      for (int tile = 0; tile < kCount; ++tile)
        if (column / 8 == tile)
          sum = column % 2 ? sums[tile][2 * half + 1] : sums[tile][2 * half];
      arguments.headRows[own].targetLogit = cap(sum);
    }
  }

  /// The tile has `kTokens` of the vocabulary, and zeros after them.
  template <int kTokens, int kCount, typename Leave>
  LLMC_DEVICE void exponentiate(const float (&sums)[kCount][4], int row, int firstColumn,
                                Leave leave) const {
    const float shifts[] = {arguments.headRows[min(row, rows() - 1)].shift,
                            arguments.headRows[min(row + 8, rows() - 1)].shift};
    TileSummary summaries[] = {{0, -infinity()}, {0, -infinity()}};
#pragma unroll
    for (int tile = 0; tile < kCount; tile += 2) {
      float powers[2][4] = {};
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const int column = (tile + index / 4) * 8 + index % 2, half = index / 2 % 2;
        if (column + 6 >= kTokens && column + 2 * indexInQuad() >= kTokens)
          continue;
        const float logit = cap(sums[tile + index / 4][index % 4]);
        const float power = fastExp2(exponentOf(logit, shifts[half]));
        summaries[half] = {summaries[half].total + power, fmaxf(summaries[half].peak, logit)};
        powers[index / 4][index % 4] = power * capSlope(logit);
      }
      leave(tile, roundToA<T>(powers, 0));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const TileSummary whole = {warpReduce<Sum, kQuadSize>(summaries[half].total),
                                 warpReduce<Max, kQuadSize>(summaries[half].peak)};
      if (indexInQuad() == 0 && row + 8 * half < rows())
        arguments.summaries[size_t(row + 8 * half) * kTiles + firstColumn / (8 * kCount)] = whole;
    }
  }

  /// Calls `visit(first column, 8 inputs)` for this lane's part of a row.
  template <typename Visit>
  LLMC_DEVICE void forEachInput(int row, Visit visit) const {
    for (int first = 8 * laneIndex(); first < kSizeK; first += 8 * kWarpSize) {
      float inputs[8];
      loadFloats(arguments.input + (arguments.firstRow + row) * kSizeK + first, inputs);
      visit(first, inputs);
    }
  }

  template <typename Combine>
  LLMC_DEVICE float overTiles(int row, float TileSummary::*member, float result) const {
#pragma unroll 8
    for (int tile = laneIndex(); tile < kTiles; tile += kWarpSize)
      result = Combine{}(result, arguments.summaries[size_t(row) * kTiles + tile].*member);
    return warpReduce<Combine>(result);
  }
};

enum class HeadStep { FindShift, RaiseShift, Finish, ScaleGradient };

/// Grid: enough blocks to give each row of a whole chunk a warp.
template <ShiftedHeadShape kShape, HeadStep kStep, typename T>
LLMC_DEVICE void stepHeadRows(const ShiftedHeadArguments<T> &arguments) {
  const ShiftedHead<kShape, T> head{arguments};
  const int row = blockIdx.x * (blockDim.x / kWarpSize) + warpIndex();
  followEarlierKernels();
  if (row >= head.rows())
    return;
  if constexpr (kStep == HeadStep::FindShift)
    head.findShift(row);
  else if constexpr (kStep == HeadStep::RaiseShift)
    head.raiseShift(row);
  else if constexpr (kStep == HeadStep::Finish)
    head.finish(row);
  else
    head.scaleGradient(row);
}

/// Launched as a warpgroupMatmul is.
template <ShiftedHeadShape kShape, typename T>
LLMC_DEVICE void multiplyHead(const ShiftedHeadArguments<T> &arguments) {
  using Head = ShiftedHead<kShape, T>;
  const Head head{arguments};
  followEarlierKernels();
  if (head.rows() <= 0 || (arguments.repeats && !*arguments.overflowed))
    return;
  warpgroupMatmul<kShape.matmul>(
      WarpgroupMatmulArguments<T, Head>{arguments.input + arguments.firstRow * Head::kSizeK,
                                        arguments.weight, arguments.maps, head.rows(), head});
}

} // namespace llmc
