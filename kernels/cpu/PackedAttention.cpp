// Cuts both passes of attention over packed sequences into tasks.
#include "kernels/cpu/AttentionGradientTask.h"
#include "kernels/cpu/AttentionTask.h"
#include "kernels/cpu/Kernels.h"

namespace llmc::cpu {
namespace {

/// `array` has `width` floats in a row.
void clearPadding(const PackedAttentionShape &shape, const int32_t *starts, float *array,
                  int64_t width) {
  std::fill(array + starts[shape.sequences] * width, array + shape.rows * width, 0.0F);
}

/// Sharing a sequence's keys costs a sum of partial query gradients, so it is done only as far as
/// the longest task would otherwise keep threads waiting.
int64_t countKeyShares(const AttentionGradientArguments &attention, int64_t threads) {
  constexpr int64_t kTasksPerThread = 3, kLeastKeys = 64;
  int64_t longest = 1, squares = 1;
  for (int64_t sequence = 0; sequence < attention.shape.sequences; ++sequence) {
    const int64_t tokens = attention.starts[sequence + 1] - attention.starts[sequence];
    longest = std::max(longest, tokens);
    squares += tokens * tokens;
  }
  const int64_t wanted = ceilDiv(kTasksPerThread * (threads - 1) * longest * longest,
                                 squares * attention.shape.kvHeads);
  return std::clamp<int64_t>(std::min(wanted, longest / kLeastKeys), 1, kMaxKeyShares);
}

} // namespace

void runPackedAttention(const uint64_t *arguments, Workers &workers) {
  const auto packed = readArguments<PackedAttentionArguments>(arguments);
  const PackedAttentionShape &shape = packed.shape;
  clearPadding(shape, packed.starts, packed.output, shape.heads * shape.headDim);
  clearPadding(shape, packed.starts, packed.logSumExp, shape.heads);

  // A sequence's runs go from last to first, the longest work first.
  const auto group = static_cast<int32_t>(shape.heads / shape.kvHeads);
  int64_t runCount = 0;
  for (int64_t sequence = 0; sequence < shape.sequences; ++sequence) {
    const int32_t first = packed.starts[sequence];
    const int32_t queries = (packed.starts[sequence + 1] - first) * group, step = kTileQueries;
    for (int32_t query = roundUp(queries, step) - step; query >= 0; query -= step)
      packed.runs[runCount++] = {first, query, std::min(step, queries - query)};
  }

  const AttentionArguments attention{.query = packed.query,
                                     .keys = packed.key,
                                     .values = packed.value,
                                     .positions = packed.positions,
                                     .output = packed.output,
                                     .heads = shape.heads,
                                     .kvHeads = shape.kvHeads,
                                     .headDim = shape.headDim,
                                     .cacheType = static_cast<int64_t>(DataType::F32),
                                     .window = shape.window,
                                     .scale = shape.scale,
                                     .softCap = shape.softCap,
                                     .scores = shape.scores};
  workers.share(runCount * shape.kvHeads, [&](Tasks &tasks) {
    while (const auto index = tasks.next()) {
      const AttentionTask task{attention,
                               packed.runs[*index / shape.kvHeads],
                               *index % shape.kvHeads,
                               packed.logSumExp,
                               shape.seeds,
                               static_cast<float>(shape.dropout)};
      attendTile(task, task.visibleKeys(), tasks.workspace());
    }
  });
}

void runAttentionGradient(const uint64_t *arguments, Workers &workers) {
  const auto attention = readArguments<AttentionGradientArguments>(arguments);
  const PackedAttentionShape &shape = attention.shape;
  const int64_t queryWidth = shape.heads * shape.headDim, keyWidth = shape.kvHeads * shape.headDim;
  clearPadding(shape, attention.starts, attention.queryGradient, queryWidth);
  clearPadding(shape, attention.starts, attention.keyGradient, keyWidth);
  clearPadding(shape, attention.starts, attention.valueGradient, keyWidth);

  const int64_t shares = countKeyShares(attention, workers.count());
  const auto queryGradientOf = [&](int64_t share) {
    return share == 0 ? attention.queryGradient
                      : attention.partials + (share - 1) * shape.rows * queryWidth;
  };
  workers.share(shape.kvHeads * shape.sequences * shares, [&](Tasks &tasks) {
    while (const auto task = tasks.next()) {
      const int64_t share = *task % shares, kvHead = *task / shares % shape.kvHeads;
      const int32_t *start = attention.starts + *task / shares / shape.kvHeads;
      differentiateAttention(
          {attention, start[0], start[1] - start[0], kvHead, share, shares, queryGradientOf(share)},
          tasks.workspace());
    }
  });
  if (shares == 1)
    return;
  constexpr int64_t kLeastRows = 8;
  workers.split(attention.starts[shape.sequences], kLeastRows, [&](int64_t begin, int64_t end) {
    for (int64_t share = 1; share < shares; ++share) {
      const float *partial = queryGradientOf(share);
      for (int64_t at = begin * queryWidth; at < end * queryWidth; ++at)
        attention.queryGradient[at] += partial[at];
    }
  });
}

} // namespace llmc::cpu
