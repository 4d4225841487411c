// Attention over packed sequences without tensor cores, for f32 and for any head size. A warp takes
// one head of one row, and meets the others one at a time.
#pragma once

#include "kernels/cuda/PackedAttention.cuh"

namespace llmc {

/// A head whose dimensions are dealt out to a warp's lanes.
template <int kHeadDim>
class LaneHead {
public:
  template <typename T>
  LLMC_DEVICE static LaneHead load(const T *source) {
    LaneHead head;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      if (const int dim = part * kWarpSize + laneIndex(); dim < kHeadDim)
        head.parts_[part] = toFloat(source[dim]);
    return head;
  }

  template <typename T>
  LLMC_DEVICE void store(T *destination, float scale) const {
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      if (const int dim = part * kWarpSize + laneIndex(); dim < kHeadDim)
        destination[dim] = fromFloat<T>(parts_[part] * scale);
  }

  LLMC_DEVICE float dot(const LaneHead &other) const {
    float sum = 0;
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      sum += parts_[part] * other.parts_[part];
    return warpReduce<Sum>(sum);
  }

  /// Becomes `kept * this + weight * other`.
  LLMC_DEVICE void add(float weight, const LaneHead &other, float kept = 1) {
#pragma unroll
    for (int part = 0; part < kParts; ++part)
      parts_[part] = kept * parts_[part] + weight * other.parts_[part];
  }

private:
  static constexpr int kParts = ceilDiv(kHeadDim, kWarpSize);
  float parts_[kParts] = {};
};

/// Where head number `index` of [rows, kvHeads, kGroup] starts, given its HeadColumns' `rowWidth`.
template <AttentionShape kShape, int kGroup>
LLMC_DEVICE size_t offsetOfHead(size_t index, int rowWidth = 0) {
  constexpr int kHeads = kShape.kvHeads * kGroup;
  return rowWidth ? index / kHeads * rowWidth + index % kHeads * kShape.headDim
                  : index * kShape.headDim;
}

/// This warp's head in an array [rows, kvHeads, kGroup].
template <AttentionShape kShape, int kGroup>
struct WarpHead {
  size_t index = size_t(blockIdx.x) * (blockDim.x / kWarpSize) + warpIndex();
  int row = index / (kShape.kvHeads * kGroup);
  int head = index % (kShape.kvHeads * kGroup);
  int kvHead = index / kGroup % kShape.kvHeads;
  size_t dense = offsetOfHead<kShape, kGroup>(index);
  size_t inInputs = offsetOfHead<kShape, kGroup>(index, kShape.inputs.rowWidth);
  size_t inGradients = offsetOfHead<kShape, kGroup>(index, kShape.gradients.rowWidth);

  /// Calls `visit(key, value, their ScorePlace)` for each that a query sees, which for padding is
  /// none.
  template <typename T, typename Visit>
  LLMC_DEVICE void
  forEachKey(const PackedAttentionArguments<T, kShape.hasScoreOperands()> &arguments,
             Visit visit) const {
    using Head = LaneHead<kShape.headDim>;
    if (row >= arguments.firstPaddingRow())
      return;
    const int position = arguments.positions[row];
#pragma unroll 1
    for (int seen = row - position + firstSeenBy(position, arguments.window); seen <= row; ++seen) {
      const size_t key =
          offsetOfHead<kShape, 1>(size_t(seen) * kShape.kvHeads + kvHead, kShape.inputs.rowWidth);
      visit(Head::load(arguments.keys + key), Head::load(arguments.values + key),
            ScorePlace{position, seen - row + position, head});
    }
  }
};

/// Grid, here and below: enough blocks to give each head a warp.
template <AttentionShape kShape, typename T>
LLMC_DEVICE void
plainAttention(const PackedAttentionArguments<T, kShape.hasScoreOperands()> &given) {
  const auto arguments = given.template atColumns<kShape>();
  using Head = LaneHead<kShape.headDim>;
  const WarpHead<kShape, kShape.group> own;
  followEarlierKernels();
  if (own.row >= arguments.rows)
    return;

  const Head query = Head::load(arguments.query + own.inInputs);
  RunningSoftmax softmax = arguments.scores().template start<kShape>(own.head);
  const unsigned stream = arguments.template streamOf<kShape>(own.index);
  Head result;
  own.forEachKey(arguments, [&](const Head &key, const Head &value, ScorePlace place) {
    const float exponent =
        arguments.scores().template score<kShape, T>(query.dot(key), place).exponent;
    const float kept = softmax.raise(exponent);
    result.add(softmax.weigh(exponent) * keptShare<kShape>(stream, place.key), value, kept);
  });
  const bool padding = own.row >= arguments.firstPaddingRow();
  result.store(arguments.output + own.dense, padding ? 0 : 1 / softmax.total);
  if (laneIndex() == 0)
    arguments.logSumExp[own.index] = padding ? 0 : (softmax.peak + log2f(softmax.total)) * kLn2;
}

template <AttentionShape kShape, typename T>
LLMC_DEVICE void
plainQueryGradient(const PackedAttentionArguments<T, kShape.hasScoreOperands()> &given) {
  const auto arguments = given.template atColumns<kShape>();
  using Head = LaneHead<kShape.headDim>;
  const WarpHead<kShape, kShape.group> own;
  followEarlierKernels();
  if (own.row >= arguments.rows)
    return;

  const Head query = Head::load(arguments.query + own.inInputs);
  const Head outputGradient = Head::load(arguments.outputGradient + own.dense);
  const QuerySummary summary = {arguments.logSumExp[own.index] * kLog2E,
                                outputGradient.dot(Head::load(arguments.output + own.dense)),
                                arguments.template streamOf<kShape>(own.index)};
  if (laneIndex() == 0)
    arguments.summaries[own.index] = summary;
  Head gradient;
  own.forEachKey(arguments, [&](const Head &key, const Head &value, ScorePlace place) {
    const Score score = arguments.scores().template score<kShape, T>(query.dot(key), place);
    const float weight = fastExp2(score.exponent - summary.logTotal);
    const float gain = outputGradient.dot(value) * keptShare<kShape>(summary.stream, place.key);
    gradient.add(weight * (gain - summary.delta) * score.slope, key);
  });
  gradient.store(arguments.queryGradient + own.inGradients, kShape.scale);
}

template <AttentionShape kShape, typename T>
LLMC_DEVICE void
plainKeyValueGradient(const PackedAttentionArguments<T, kShape.hasScoreOperands()> &given) {
  const auto arguments = given.template atColumns<kShape>();
  using Head = LaneHead<kShape.headDim>;
  const WarpHead<kShape, 1> own;
  followEarlierKernels();
  if (own.row >= arguments.rows)
    return;

  const Head key = Head::load(arguments.keys + own.inInputs),
             value = Head::load(arguments.values + own.inInputs);
  Head keyGradient, valueGradient;
  const int end =
      min(own.row + arguments.window, static_cast<long long>(arguments.firstPaddingRow()));
  // Position 0 starts the next sequence.
  for (int row = own.row; row < end && (row == own.row || arguments.positions[row] != 0); ++row) {
#pragma unroll 1
    for (int inGroup = 0; inGroup < kShape.group; ++inGroup) {
      const size_t index = (size_t(row) * kShape.kvHeads + own.kvHead) * kShape.group + inGroup;
      const Head query = Head::load(
          arguments.query + offsetOfHead<kShape, kShape.group>(index, kShape.inputs.rowWidth));
      const Head outputGradient = Head::load(arguments.outputGradient + index * kShape.headDim);
      const QuerySummary summary = arguments.summaries[index];
      const Score score = arguments.scores().template score<kShape, T>(
          query.dot(key), {arguments.positions[row], arguments.positions[own.row],
                           own.kvHead * kShape.group + inGroup});
      const float weight = fastExp2(score.exponent - summary.logTotal);
      const float kept = keptShare<kShape>(summary.stream, arguments.positions[own.row]);
      valueGradient.add(weight * kept, outputGradient);
      keyGradient.add(weight * (outputGradient.dot(value) * kept - summary.delta) * score.slope,
                      query);
    }
  }
  keyGradient.store(arguments.keyGradient + own.inGradients, kShape.scale);
  valueGradient.store(arguments.valueGradient + own.inGradients, 1);
}

} // namespace llmc
