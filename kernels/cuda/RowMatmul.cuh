// The matmul of one row with a matrix, which streams the matrix at the speed of memory.
//
// A block's threads split K, so each keeps its share of the input in registers. The block
// takes its columns in rounds, and has a whole round's weights in flight at once. The first round
// is fetched before the dependency wait, which keeps memory busy from one kernel to the next.
#pragma once

#include "kernels/cuda/Norm.cuh"
#include "kernels/cuda/Quantized.cuh"

namespace llmc {

struct RowMatmulShape {
  int columns, sizeK, threads;
  int columnsPerRound; ///< A power of two.
  int rounds;          ///< Together they take an even number of columns.
  Norm norm;
  /// For a grouped matmul, the assignments that share an input row. 0 for a plain matmul.
  int assignmentsPerInput = 0;
  int matrices = 1;
  /// The epilogue only adds an f32 residual to pairs of columns. So the kernel does that itself,
  /// and loads the residual with the input instead of after the sums.
  bool addsResidual = false;
};

template <typename Input, typename Weight, typename Epilogue>
struct RowMatmulArguments {
  const Input *input;
  const Weight *weight;
  const float *gain, *shift;
  const int *experts; ///< [assignments], for a grouped matmul.
  Epilogue epilogue;
};

/// Grid: blocks of columns, assignments.
template <RowMatmulShape kShape, typename Input, typename Weight, typename Epilogue>
LLMC_DEVICE void rowMatmul(const RowMatmulArguments<Input, Weight, Epilogue> &arguments) {
  constexpr int kWidth = kVectorWidth<Weight>, kRoundColumns = kShape.columnsPerRound;
  constexpr int kBlockColumns = kRoundColumns * kShape.rounds;
  constexpr int kWarps = kShape.threads / kWarpSize;
  constexpr bool kRagged = kShape.columns % kBlockColumns != 0;
  constexpr bool kGrouped = kShape.assignmentsPerInput > 0;
  constexpr NormKind kNorm = kShape.norm.kind;
  static_assert(kBlockColumns % 2 == 0 && kBlockColumns <= 2 * kShape.threads);
  using Share = RowShare<kShape.sizeK, kWidth, kShape.threads>;

  releaseNextKernel();
  int row = 0, firstOfMatrix = 0;
  if constexpr (kGrouped) {
    waitForEarlierKernels(); // Which weights to fetch is the router's result.
    row = blockIdx.y;
    firstOfMatrix = arguments.experts[row] * kShape.columns;
    if (firstOfMatrix < 0) // Another rank has the expert.
      return;
  }
  // Past an edge, a thread fetches other weights and drops their sum or multiplies them by zero.
  const int firstColumn = blockIdx.x * kBlockColumns;
  const auto weightRow = [&](int local) {
    return firstOfMatrix +
           (kRagged ? min(firstColumn + local, kShape.columns - 1) : firstColumn + local);
  };

  Vector weights[kRoundColumns][Share::kPieces];
  const auto fetchRound = [&](int round) {
#pragma unroll
    for (int index = 0; index < kRoundColumns; ++index) {
      const Weight *start =
          arguments.weight + size_t(weightRow(round * kRoundColumns + index)) * kShape.sizeK;
#pragma unroll
      for (int piece = 0; piece < Share::kPieces; ++piece)
        weights[index][piece] =
            streamVector(start + (Share::holds(piece) ? Share::offsetOf(piece) : 0));
    }
  };
  fetchRound(0);

  Share input, gain;
  if constexpr (kNorm != NormKind::None)
    gain.load(arguments.gain);
  const int local = 2 * threadIndex(), column = firstColumn + local;
  const bool finishesPair = local < kBlockColumns && column < kShape.columns;
  float2 scales = {1, 1};
  if (kQuantized<Weight> && finishesPair) {
    const float *all = scalesOf(arguments.weight, kShape.matrices * kShape.columns, kShape.sizeK);
    scales = {all[weightRow(local)], all[weightRow(local + 1)]};
  }
  if constexpr (!kGrouped)
    waitForEarlierKernels();

  input.load(arguments.input + size_t(row / max(kShape.assignmentsPerInput, 1)) * kShape.sizeK);
  float2 residual = {0, 0};
  if constexpr (kShape.addsResidual)
    if (finishesPair)
      residual = loadPair(static_cast<const float *>(arguments.epilogue.operands[1]) + column);
  // An RMS norm's factor can as well scale the sums, and then it needs no barrier of its own.
  __shared__ float squaresByWarp[kWarps];
  if constexpr (kNorm == NormKind::Rms) {
    const float squares = warpReduce<Sum>(input.sumOfSquares());
    if (laneIndex() == 0)
      squaresByWarp[warpIndex()] = squares;
    input.template applyGain<kShape.norm>(gain, 1);
  } else if constexpr (kNorm == NormKind::Layer) {
    input.template normalize<kShape.norm>(gain, arguments.shift);
  }

  __shared__ float byWarp[kWarps][kBlockColumns];
#pragma unroll 1
  for (int round = 0; round < kShape.rounds; ++round) {
    float sums[kRoundColumns] = {};
#pragma unroll
    for (int piece = 0; piece < Share::kPieces; ++piece)
#pragma unroll
      for (int index = 0; index < kRoundColumns; ++index) {
        float values[kWidth];
        unpackWeights<Weight>(weights[index][piece], values);
#pragma unroll
        for (int step = 0; step < kWidth; ++step)
          sums[index] += values[step] * input.pieces[piece][step];
      }
    if (round + 1 < kShape.rounds)
      fetchRound(round + 1);
    const float sum = warpSumEach(sums);
    if (laneIndex() < kRoundColumns)
      byWarp[warpIndex()][round * kRoundColumns + laneIndex()] = sum;
  }
  __syncthreads();

  if (!finishesPair)
    return;
  float first = 0, second = 0, squares = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    first += byWarp[warp][local];
    second += byWarp[warp][local + 1];
    if constexpr (kNorm == NormKind::Rms)
      squares += squaresByWarp[warp];
  }
  const float factor = kNorm == NormKind::Rms ? Share::template factorFor<kShape.norm>(squares) : 1;
  first = first * factor * scales.x;
  second = column + 1 < kShape.columns ? second * factor * scales.y : 0;
  if constexpr (kShape.addsResidual)
    static_cast<float2 *>(arguments.epilogue.operands[0])[column / 2] = {first + residual.x,
                                                                         second + residual.y};
  else
    arguments.epilogue(row, column / 2, first, second);
}

} // namespace llmc
