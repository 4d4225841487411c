#include "runtime/train/TrainingSettings.h"

#include <cmath>
#include <numbers>

namespace llmc {
namespace {

constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
constexpr double kLoraRate = 2e-4, kFullRate = 5e-5;
// With these, counts of examples stay far inside 63 bits.
constexpr int64_t kMaxSteps = int64_t{1} << 31, kMaxBatch = 1 << 20, kMaxEpochs = 1 << 20;

template <typename Number>
Status checkFlag(std::string_view flag, Number value, Number most) {
  if (value >= 0 && value <= most)
    return {};
  return fail("{} is {}; it must be from 0 to {}", flag, value, most);
}

double shareOfPeak(const TrainingSettings &settings, int64_t done) {
  if (done < settings.warmupSteps)
    return static_cast<double>(done) / static_cast<double>(settings.warmupSteps);
  if (settings.schedule == Schedule::Constant)
    return 1;
  const double progress = static_cast<double>(done - settings.warmupSteps) /
                          static_cast<double>(settings.steps - settings.warmupSteps);
  return settings.schedule == Schedule::Linear ? 1 - progress
                                               : (1 + std::cos(std::numbers::pi * progress)) / 2;
}

} // namespace

Status TrainingSettings::check() const {
  constexpr double kLargestFloat = 1e38;
  LLMC_TRY(checkFlag("--steps", steps, kMaxSteps));
  LLMC_TRY(checkFlag("--epochs", epochs, kMaxEpochs));
  LLMC_TRY(checkFlag("--batch", batch, kMaxBatch));
  LLMC_TRY(checkFlag("--warmup-steps", warmupSteps, kMaxSteps));
  LLMC_TRY(checkFlag("--lr", learningRate.value_or(0), kLargestFloat));
  LLMC_TRY(checkFlag("--weight-decay", weightDecay, kLargestFloat));
  LLMC_TRY(checkFlag("--max-grad-norm", maxGradientNorm, kLargestFloat));
  LLMC_TRY(checkFlag("--lora-alpha", loraAlpha.value_or(0), kLargestFloat));
  if (loraAlpha == 0)
    return fail("--lora-alpha is 0; it must be above 0, or the adapter has no effect");
  if (evalFraction >= 0 && evalFraction < 1)
    return {};
  return fail("--eval-fraction is {}; it must be at least 0 and below 1", evalFraction);
}

TrainingSettings TrainingSettings::resolved(const Artifact &artifact, int64_t examples) const {
  TrainingSettings settings = *this;
  if (batch == 0)
    settings.batch = artifact.maxBatch * artifact.mesh.replicas();
  if (steps == 0)
    settings.steps = ceilDiv(epochs * examples, settings.batch);
  if (!learningRate)
    settings.learningRate = artifact.training.kind == TrainingKind::Lora ? kLoraRate : kFullRate;
  return settings;
}

OptimizerSettings TrainingSettings::optimizerAt(int64_t step) const {
  return {.learningRate =
              static_cast<float>(learningRate.value_or(0) * shareOfPeak(*this, step - 1)),
          .beta1 = kBeta1,
          .beta2 = kBeta2,
          .epsilon = kEpsilon,
          .weightDecay = static_cast<float>(weightDecay),
          .maxGradientNorm = static_cast<float>(maxGradientNorm),
          .firstCorrection = static_cast<float>(1 - std::pow(kBeta1, step)),
          .secondCorrection = static_cast<float>(1 - std::pow(kBeta2, step)),
          .sumOfSquares = 0};
}

} // namespace llmc
