// The gradient's norm and AdamW. Both read each number once, so memory sets the pace.
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Subnormals.h"
#include "kernels/cpu/TrainingArguments.h"

#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/Optimizer.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPrefetchBytes = 2048;

HWY_INLINE void storeAsBf16(Floats values, hwy::bfloat16_t *to, int64_t count) {
  // To nearest, and to even on a tie. Highway's own conversion only cuts bits off.
  const auto bits = hn::BitCast(kBits, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  const auto rounded =
      hn::And(hn::Add(bits, hn::Add(odd, hn::Set(kBits, 0x7fff))), hn::Set(kBits, 0xffff0000U));
  const hn::FixedTag<hwy::bfloat16_t, kLanes> halves;
  hwy::bfloat16_t lanes[kLanes];
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(kFloats, rounded)), halves,
             count >= kLanes ? to : lanes);
  if (count < kLanes)
    std::copy_n(lanes, count, to);
}

float clipFactor(const OptimizerSettings &settings) {
  constexpr double kGuard = 1e-6; // PyTorch's.
  if (settings.maxGradientNorm <= 0)
    return 1;
  return static_cast<float>(
      std::min(1.0, settings.maxGradientNorm / (std::sqrt(settings.sumOfSquares) + kGuard)));
}

} // namespace

double sumSquares(const float *values, int64_t count) {
  // Short runs are summed in f32, and their sums in double.
  constexpr int64_t kRun = 1024;
  const FlushSubnormals flush;
  double total = 0;
  for (int64_t start = 0; start < count; start += kRun) {
    Floats squares = splat(0);
    for (int64_t at = start; at < std::min(start + kRun, count); at += kLanes) {
      Prefetcher(values + at, 2 * kPrefetchBytes).fetch(1);
      const Floats value = loadUpTo(values + at, count - at);
      squares = hn::MulAdd(value, value, squares);
    }
    total += sumOf(squares);
  }
  return total;
}

void updateRange(const AdamWArguments &arguments, int64_t begin, int64_t end) {
  const FlushSubnormals flush;
  const AdamWArguments update = arguments; // A copy, which the stores below cannot change.
  const OptimizerSettings &settings = *update.settings;
  const Floats clip = splat(clipFactor(settings)), epsilon = splat(settings.epsilon);
  const Floats beta1 = splat(settings.beta1), rest1 = splat(1 - settings.beta1);
  const Floats beta2 = splat(settings.beta2), rest2 = splat(1 - settings.beta2);
  const Floats decay = splat(1 - settings.learningRate * settings.weightDecay);
  const Floats stepSize = splat(settings.learningRate / settings.firstCorrection);
  const Floats rootCorrection = splat(1 / std::sqrt(settings.secondCorrection));

  for (int64_t at = begin; at < end; at += kLanes) {
    const int64_t left = end - at;
    const auto read = [&](const float *array) {
      Prefetcher(array + at, kPrefetchBytes).fetch(1);
      return loadUpTo(array + at, left);
    };
    const Floats gradient = hn::Mul(read(update.gradient), clip);
    const Floats first = hn::MulAdd(read(update.firstMoment), beta1, hn::Mul(gradient, rest1));
    const Floats second =
        hn::MulAdd(read(update.secondMoment), beta2, hn::Mul(hn::Mul(gradient, rest2), gradient));
    const Floats direction = hn::Div(first, hn::MulAdd(hn::Sqrt(second), rootCorrection, epsilon));
    const Floats master = hn::NegMulAdd(stepSize, direction, hn::Mul(read(update.master), decay));
    storeUpTo(splat(0), update.gradient + at, left);
    storeUpTo(first, update.firstMoment + at, left);
    storeUpTo(second, update.secondMoment + at, left);
    storeUpTo(master, update.master + at, left);
    if (static_cast<DataType>(update.weightType) == DataType::BF16)
      storeAsBf16(master, static_cast<hwy::bfloat16_t *>(update.weight) + at, left);
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {
namespace {

HWY_EXPORT(sumSquares);
HWY_EXPORT(updateRange);

constexpr int64_t kLeastElements = int64_t{16} * 1024;

} // namespace

void runSquareSum(const uint64_t *arguments, Workers &workers) {
  const auto sum = readArguments<SquareSumArguments>(arguments);
  // The parts depend on the size alone, so the total is the same on any number of threads.
  const int64_t size = roundUp(sum.elements / kMaxSquareSumParts + 1, kLeastElements);
  const int64_t parts = ceilDiv(sum.elements, size);
  workers.split(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part)
      sum.partials[part] = HWY_DYNAMIC_DISPATCH(sumSquares)(
          sum.gradient + part * size, std::min(size, sum.elements - part * size));
  });
  sum.settings->sumOfSquares +=
      std::accumulate(sum.partials, sum.partials + parts, 0.0) / static_cast<double>(sum.copies);
}

void runAdamW(const uint64_t *arguments, Workers &workers) {
  const auto update = readArguments<AdamWArguments>(arguments);
  const bool finite = std::isfinite(update.settings->sumOfSquares);
  workers.split(ceilDiv(update.elements, kLeastElements), 1, [&](int64_t first, int64_t last) {
    const int64_t begin = first * kLeastElements;
    const int64_t end = std::min(last * kLeastElements, update.elements);
    if (finite)
      HWY_DYNAMIC_DISPATCH(updateRange)(update, begin, end);
    else
      std::fill(update.gradient + begin, update.gradient + end, 0.0F);
  });
}

} // namespace llmc::cpu
#endif
