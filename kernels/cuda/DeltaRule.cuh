// The gated delta rule: one kernel for a token of each sequence, and the chunks of kernels/shared.
#pragma once

#include "kernels/cuda/TensorCore.cuh"
#include "kernels/shared/DeltaRuleGradient.h"

namespace llmc {

struct DeltaRuleKernelShape {
  delta::Shape rule;
  delta::Tiling tiling; ///< Its strip is a warp's width.
  int warps;
  bool rounds; ///< Whether matmuls round their factors to bf16, for the tensor cores.
};

struct DeltaRuleArguments {
  delta::Arrays inputs;
  const int *starts;
  float *state; ///< Null for whole sequences, like the next two.
  const int *previousPages, *nextPages;
  float *output;
  long long rows, sequences;
};

struct DeltaRuleGradientArguments {
  delta::Arrays inputs;
  const int *starts;
  float *outputGradient;
  delta::Arrays gradients;
  float *states; ///< [heads, chunksBefore(rows, sequences), keyDim, strip]
  long long rows, sequences;
};

/// A block, as the Team of kernels/shared/DeltaRule.h.
template <DeltaRuleKernelShape kShape>
struct DeltaRuleBlock {
  static constexpr delta::Tiling kTiling = kShape.tiling;

  template <typename Body>
  LLMC_DEVICE static void forEach(int rows, int columns, Body body) {
#pragma unroll 1
    for (int index = threadIndex(); index < rows * columns; index += kShape.warps * kWarpSize)
      body(index / columns, index % columns);
    __syncthreads();
  }

  /// A warp takes 16 x 8 sums at a time, which lie in its lanes as a tensor core's do.
  template <typename Sink>
  LLMC_DEVICE static void multiply(int rows, int columns, int depth, delta::Matrix left,
                                   delta::Matrix right, Sink sink) {
    const int across = ceilDiv(columns, 8);
#pragma unroll 1
    for (int tile = warpIndex(); tile < ceilDiv(rows, 16) * across; tile += kShape.warps) {
      const int row = tile / across * 16 + quadIndex(), first = tile % across * 8;
      const float4 tileSums =
          sumTile(left.from(min(row, rows - 1)), left.from(min(row + 8, rows - 1)),
                  right.from(0, first), columns - first, depth);
      const float sums[] = {tileSums.x, tileSums.y, tileSums.z, tileSums.w};
#pragma unroll
      for (int index = 0; index < 4; ++index)
        if (const int column = first + 2 * indexInQuad() + index % 2;
            row + index / 2 * 8 < rows && column < columns)
          sink(row + index / 2 * 8, column, sums[index]);
    }
    __syncthreads();
  }

  /// The first-level cache serves.
  LLMC_DEVICE static delta::Matrix stage(delta::Matrix matrix, int, int, int) { return matrix; }

  LLMC_DEVICE static float dot(const float *left, const float *right, int count) {
    float sum = 0;
#pragma unroll 4
    for (int at = 0; at < count; ++at)
      sum += left[at] * right[at];
    return sum;
  }

private:
  /// `upper` and `lower` start at this lane's two rows. Columns past the end repeat the last.
  LLMC_DEVICE static float4 sumTile(delta::Matrix upper, delta::Matrix lower, delta::Matrix right,
                                    int columns, int depth) {
    float sums[4] = {};
    const auto columnAt = [&](int column) {
      return right.from(0, min(column, columns - 1)).transposed();
    };
    if constexpr (kShape.rounds) {
      const delta::Matrix column = columnAt(quadIndex());
#pragma unroll 1
      for (int start = 0; start < depth; start += 16) {
        const auto pairOf = [&](delta::Matrix line, int half) {
          const int at = start + 8 * half + 2 * indexInQuad();
          return packPair<bf16>(at < depth ? line(0, at) : 0, at + 1 < depth ? line(0, at + 1) : 0);
        };
        multiplyAdd<bf16>(sums,
                          {pairOf(upper, 0), pairOf(lower, 0), pairOf(upper, 1), pairOf(lower, 1)},
                          {pairOf(column, 0), pairOf(column, 1)});
      }
    } else {
      const delta::Matrix even = columnAt(2 * indexInQuad()), odd = columnAt(2 * indexInQuad() + 1);
#pragma unroll 2
      for (int at = 0; at < depth; ++at) {
        sums[0] += upper(0, at) * even(0, at);
        sums[1] += upper(0, at) * odd(0, at);
        sums[2] += lower(0, at) * even(0, at);
        sums[3] += lower(0, at) * odd(0, at);
      }
    }
    return {sums[0], sums[1], sums[2], sums[3]};
  }
};

/// Rows of a sequence, or for the one after the last the padding's.
struct RowRange {
  int first, count;
  bool isPadding;

  template <typename Arguments>
  LLMC_DEVICE static RowRange of(const Arguments &arguments, int sequence) {
    const bool isPadding = sequence == arguments.sequences;
    const int first = arguments.starts[sequence];
    const int end = isPadding ? static_cast<int>(arguments.rows) : arguments.starts[sequence + 1];
    return {first, end - first, isPadding};
  }
};

LLMC_DEVICE void clearRows(delta::Matrix matrix, int rows, int columns) {
#pragma unroll 1
  for (int row = warpIndex(); row < rows; row += blockDim.x / kWarpSize)
#pragma unroll 1
    for (int column = laneIndex(); column < columns; column += kWarpSize)
      matrix(row, column) = 0;
}

/// Grid: sequences and one more, heads, strips.
template <DeltaRuleKernelShape kShape>
LLMC_DEVICE void chunkedDeltaRule(const DeltaRuleArguments &arguments) {
  constexpr delta::Shape kRule = kShape.rule;
  followEarlierKernels();
  const int head = blockIdx.y, column = blockIdx.z * kWarpSize;
  const int columns = min(kWarpSize, static_cast<int>(kRule.valueDim) - column);
  const RowRange rows = RowRange::of(arguments, blockIdx.x);
  const delta::Matrix output = kRule.valuesOf(arguments.output, head).from(rows.first, column);
  if (rows.isPadding || rows.count == 0)
    return clearRows(output, rows.count, columns);

  const auto stateOn = [&](const int *pages, int index) {
    return arguments.state ? kRule.stateOf(arguments.state, pages[index], head).from(0, column)
                           : delta::Matrix();
  };
  DeltaRuleBlock<kShape> block;
  delta::Forward(block, &dynamicShared<float>(), kRule.keyDim)
      .run(kRule.inputsOf(arguments.inputs, head).from(rows.first, column), rows.count, columns,
           stateOn(arguments.previousPages, rows.first), output,
           stateOn(arguments.nextPages, blockIdx.x));
}

/// Grid: sequences and one more, heads.
template <DeltaRuleKernelShape kShape>
LLMC_DEVICE void deltaRuleGradient(const DeltaRuleGradientArguments &arguments) {
  constexpr delta::Shape kRule = kShape.rule;
  followEarlierKernels();
  const int head = blockIdx.y;
  const RowRange rows = RowRange::of(arguments, blockIdx.x);
  const delta::Inputs gradients = kRule.inputsOf(arguments.gradients, head).from(rows.first);
  if (rows.isPadding || rows.count == 0) {
    clearRows(gradients.query, rows.count, kRule.keyDim);
    clearRows(gradients.key, rows.count, kRule.keyDim);
    clearRows(gradients.value, rows.count, kRule.valueDim);
    clearRows(gradients.logDecay, rows.count, 1);
    return clearRows(gradients.beta, rows.count, 1);
  }

  const long long chunk = head * delta::chunksBefore(arguments.rows, arguments.sequences) +
                          delta::chunksBefore(rows.first, blockIdx.x);
  DeltaRuleBlock<kShape> block;
  delta::Backward(block, &dynamicShared<float>(), kRule.keyDim)
      .run(kRule.inputsOf(arguments.inputs, head).from(rows.first), rows.count, kRule.valueDim,
           kRule.valuesOf(arguments.outputGradient, head).from(rows.first), gradients,
           delta::Matrix{arguments.states, kWarpSize}.from(chunk * kRule.keyDim));
}

/// For a step in which each sequence has one token. A lane takes a column of the state, and the
/// warps deal out its rows, which stay in registers between the read and the write.
/// With a = exp(log decay): u = beta (v - a S^T k), S' = a S + k u^T, o = a S^T q + (k . q) u.
/// Grid: rows, heads, strips.
template <DeltaRuleKernelShape kShape>
LLMC_DEVICE void stepDeltaRule(const DeltaRuleArguments &arguments) {
  constexpr delta::Shape kRule = kShape.rule;
  constexpr int kWarps = kShape.warps, kOwnRows = ceilDiv(kRule.keyDim, kWarps);
  followEarlierKernels();
  const int row = blockIdx.x, head = blockIdx.y, wanted = blockIdx.z * kWarpSize + laneIndex();
  const int column = min(wanted, static_cast<int>(kRule.valueDim) - 1);
  const bool writesOutput = wanted == column && warpIndex() == 0;
  float &output = kRule.valuesOf(arguments.output, head)(row, column);
  if (row >= arguments.starts[arguments.sequences]) {
    if (writesOutput)
      output = 0;
    return;
  }

  const delta::Inputs token = kRule.inputsOf(arguments.inputs, head).from(row);
  const delta::Matrix before = kRule.stateOf(arguments.state, arguments.previousPages[row], head);
  float state[kOwnRows], recalled = 0, read = 0, overlap = 0;
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own)
    if (const int at = own * kWarps + warpIndex(); at < kRule.keyDim) {
      state[own] = before(at, column);
      recalled += token.key(0, at) * state[own];
      read += token.query(0, at) * state[own];
      overlap += token.key(0, at) * token.query(0, at);
    }
  __shared__ float4 byWarp[kWarps][kWarpSize];
  byWarp[warpIndex()][laneIndex()] = {recalled, read, overlap, 0};
  __syncthreads();
  recalled = read = overlap = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const float4 part = byWarp[warp][laneIndex()];
    recalled += part.x;
    read += part.y;
    overlap += part.z;
  }

  const float decay = expf(token.logDecay(0));
  const float written = token.beta(0) * (token.value(0, column) - decay * recalled);
  if (writesOutput)
    output = decay * read + overlap * written;
  const delta::Matrix after = kRule.stateOf(arguments.state, arguments.nextPages[row], head);
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own)
    if (const int at = own * kWarps + warpIndex(); at < kRule.keyDim && wanted == column)
      after(at, column) = decay * state[own] + token.key(0, at) * written;
}

} // namespace llmc
