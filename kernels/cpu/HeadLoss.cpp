// The head and its cross-entropy. The rows that have a loss are gathered into chunks. A chunk's
// logits are turned into their own gradient in place, which two more matmuls then read.
#include "kernels/cpu/Gemm.h"
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/TrainingArguments.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/HeadLoss.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// Writes the logprob of `row` and, if a gradient is wanted, replaces the logits with theirs.
void scoreRow(const HeadLossArguments &loss, int64_t row, float *logits) {
  const int64_t count = loss.vocabulary;
  const auto cap = static_cast<float>(loss.softCap);
  for (int64_t at = 0; cap != 0 && at < count; at += kLanes)
    storeUpTo(softCapped(loadUpTo(logits + at, count - at), cap), logits + at, count - at);
  const auto logitsAt = [&](int64_t at) { return loadUpTo(logits + at, count - at, -kInfinity); };

  Floats tops = splat(-kInfinity);
  for (int64_t at = 0; at < count; at += kLanes)
    tops = hn::Max(tops, logitsAt(at));
  const float top = maxOf(tops);
  Floats totals = splat(0);
  for (int64_t at = 0; at < count; at += kLanes) {
    Prefetcher(logits + count + at).fetch(1); // The next row.
    totals = hn::Add(totals, expOfNonPositive(hn::Sub(logitsAt(at), splat(top))));
  }
  const float total = sumOf(totals);
  const int64_t target = std::min<int64_t>(static_cast<uint32_t>(loss.targets[row]), count - 1);
  const float targetLogit = logits[target];
  loss.logprobs[row] = targetLogit - top - std::log(total);
  if (!loss.inputGradient && !loss.weightGradient)
    return;

  const float weight = loss.lossWeights[row], inverseCap = cap != 0 ? 1 / cap : 0;
  const auto capSlope = [&](Floats capped) {
    const Floats unit = hn::Mul(capped, splat(inverseCap));
    return hn::NegMulAdd(unit, unit, splat(1));
  };
  const Floats factor = splat(weight / total);
  for (int64_t at = 0; at < count; at += kLanes) {
    const Floats values = logitsAt(at);
    const Floats powers = expOfNonPositive(hn::Sub(values, splat(top)));
    storeUpTo(hn::Mul(hn::Mul(powers, factor), capSlope(values)), logits + at, count - at);
  }
  logits[target] =
      weight * std::expm1(loss.logprobs[row]) * hn::GetLane(capSlope(splat(targetLogit)));
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {
namespace {

HWY_EXPORT(scoreRow);

/// Also clears the outputs of the other rows.
std::span<const int32_t> listScoredRows(const HeadLossArguments &loss) {
  int32_t *next = loss.scoredRows;
  for (int32_t row = 0; row < loss.rows; ++row) {
    if (loss.lossWeights[row] != 0) {
      *next++ = row;
      continue;
    }
    loss.logprobs[row] = 0;
    if (loss.inputGradient)
      std::fill_n(loss.inputGradient + row * loss.sizeK, loss.sizeK, 0.0F);
  }
  return {loss.scoredRows, next};
}

void runChunk(const HeadLossArguments &loss, std::span<const int32_t> rows, bool accumulate,
              Workers &workers) {
  const int64_t count = std::ssize(rows), vocabulary = loss.vocabulary, sizeK = loss.sizeK;
  const auto weightType = static_cast<DataType>(loss.weightType);
  for (int64_t index = 0; index < count; ++index)
    std::copy_n(loss.input + rows[index] * sizeK, sizeK, loss.chunk + index * sizeK);

  void *const outputs[] = {loss.logits};
  runPacked({.input = loss.chunk,
             .weight = loss.weight,
             .weightType = weightType,
             .rows = count,
             .columns = vocabulary,
             .sizeK = sizeK,
             .epilogue = {EpilogueArguments::kStore},
             .operands = outputs},
            workers);
  workers.split(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index)
      HWY_DYNAMIC_DISPATCH(scoreRow)(loss, rows[index], loss.logits + index * vocabulary);
  });

  const Matrix logitGradient{loss.logits, vocabulary};
  if (loss.weightGradient)
    multiplyMatrices({.left = logitGradient,
                      .right = {loss.chunk, sizeK},
                      .rows = vocabulary,
                      .columns = sizeK,
                      .sizeK = count,
                      .leftTransposed = true},
                     loss.weightGradient, accumulate, workers);
  if (!loss.inputGradient)
    return;
  multiplyMatrices({.left = logitGradient,
                    .right = {loss.weight, sizeK, weightType},
                    .rows = count,
                    .columns = sizeK,
                    .sizeK = vocabulary},
                   loss.chunk, false, workers);
  for (int64_t index = 0; index < count; ++index)
    std::copy_n(loss.chunk + index * sizeK, sizeK, loss.inputGradient + rows[index] * sizeK);
}

} // namespace

void runHeadLoss(const uint64_t *arguments, Workers &workers) {
  const auto loss = readArguments<HeadLossArguments>(arguments);
  std::span<const int32_t> rows = listScoredRows(loss);
  bool accumulate = loss.accumulate != 0;
  if (rows.empty() && loss.weightGradient && !accumulate)
    std::fill_n(loss.weightGradient, loss.vocabulary * loss.sizeK, 0.0F);
  for (int64_t chunks = ceilDiv(std::ssize(rows), loss.chunkRows); chunks > 0; --chunks) {
    const int64_t count = ceilDiv(std::ssize(rows), chunks);
    runChunk(loss, rows.first(count), accumulate, workers);
    accumulate = true;
    rows = rows.subspan(count);
  }
}

} // namespace llmc::cpu
#endif
