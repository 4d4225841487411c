#include "runtime/train/Stepper.h"

#include "runtime/artifact/ModelFlops.h"
#include "runtime/base/Stopwatch.h"
#include "runtime/train/MicroBatches.h"

#include <cmath>

namespace llmc {
namespace {

/// A pass without examples runs on one token of padding.
StepSizes sizesOf(std::span<const Example> examples) {
  if (examples.empty())
    return {};
  StepSizes sizes{0, std::ssize(examples), 0};
  for (const Example &example : examples) {
    sizes.tokens += example.inputs();
    sizes.context = std::max(sizes.context, example.inputs());
  }
  return sizes;
}

} // namespace

Result<std::unique_ptr<Stepper>> Stepper::create(Executor &executor, float loraScale) {
  std::unique_ptr<Stepper> stepper(new Stepper(executor));
  for (Stage &stage : stepper->stages_)
    LLMC_TRY(stepper->allocate(stage));
  LLMC_TRY(stepper->allocate(stepper->update_, sizeof(OptimizerSettings)));
  Device &device = executor.device();
  LLMC_TRY(device.upload(executor.stepArray(StepRole::LoraScale), &loraScale, sizeof loraScale));
  LLMC_TRY(device.synchronize());
  return stepper;
}

// Queued copies may still use the pinned memory.
Stepper::~Stepper() { std::ignore = device_.synchronize(); }

Status Stepper::allocate(Staging &staging, int64_t bytes) {
  LLMC_ASSIGN(staging.memory, device_.allocatePinned(bytes));
  LLMC_ASSIGN(staging.done, device_.makeFence());
  return {};
}

Status Stepper::allocate(Stage &stage) {
  constexpr int64_t kTokenArrays = 6;
  const int64_t tokenBytes = executor_.artifact().stepArrayBytes(StepRole::Tokens, Use::Training);
  const int64_t startBytes = executor_.artifact().stepArrayBytes(StepRole::Starts, Use::Training);
  LLMC_TRY(allocate(stage, kTokenArrays * tokenBytes + startBytes));
  DeviceAddress next = stage.memory->address();
  const auto carve = [&]<typename T>(std::span<T> &array, int64_t bytes) {
    array = {reinterpret_cast<T *>(std::exchange(next, next + bytes)), bytes / sizeof(T)};
  };
  carve(stage.tokens, tokenBytes);
  carve(stage.positions, tokenBytes);
  carve(stage.targets, tokenBytes);
  carve(stage.tokensAfter, tokenBytes);
  carve(stage.lossWeights, tokenBytes);
  carve(stage.logprobs, tokenBytes);
  carve(stage.starts, startBytes);
  return {};
}

Result<StepResult> Stepper::step(std::span<const Example> examples,
                                 const OptimizerSettings &optimizer) {
  const Stopwatch wholeStep;
  StepResult result{.tokens = sizesOf(examples).tokens};
  LLMC_ASSIGN(const int64_t targets, queuePasses(Phase::Train, examples));

  // The CPU does the update while it is queued, and a GPU while it is waited for.
  const Stopwatch queueing;
  LLMC_TRY(queueUpdate(optimizer));
  result.updateSeconds = queueing.seconds();
  LLMC_ASSIGN(const double lossSum, finishPasses());
  const Stopwatch waiting;
  LLMC_TRY(update_.done->wait());
  result.updateSeconds += waiting.seconds();

  const auto *returned = reinterpret_cast<const OptimizerSettings *>(update_.memory->address());
  result.gradientNorm = std::sqrt(returned->sumOfSquares);
  const Ranks &ranks = executor_.ranks();
  std::array sums{lossSum, ranks.leads() ? wholeStep.seconds() : 0};
  ranks.reduce(ranks.all(), Reduction::Sum, sums);
  result.loss = sums[0] / static_cast<double>(targets);
  result.seconds = sums[1];
  for (const Example &example : examples)
    result.modelFlops += trainingFlops(executor_.artifact(), example.inputs());
  return result;
}

Result<double> Stepper::evaluate(std::span<const Example> examples) {
  LLMC_ASSIGN(const int64_t targets, queuePasses(Phase::Evaluate, examples));
  LLMC_ASSIGN(const double lossSum, finishPasses());
  const Ranks &ranks = executor_.ranks();
  return ranks.reduced(ranks.all(), Reduction::Sum, lossSum) / static_cast<double>(targets);
}

Result<int64_t> Stepper::queuePasses(Phase phase, std::span<const Example> examples) {
  int64_t targets = 0;
  for (const Example &example : examples)
    targets += example.targets();
  const Artifact &artifact = executor_.artifact();
  for (const MicroBatch &batch :
       microBatchesOf(examples, *artifact.program(phase), executor_.ranks().replica(),
                      artifact.mesh.replicas()))
    LLMC_TRY(queuePass(phase, batch, 1 / static_cast<float>(targets)));
  return targets;
}

Status Stepper::queuePass(Phase phase, std::span<const Example> examples, float lossWeight) {
  Stage &stage = stages_[nextStage_++ % kStages];
  LLMC_TRY(collect(stage));
  const StepSizes padded = executor_.paddedSizes(phase, sizesOf(examples));

  int32_t row = 0, sequence = 0;
  for (const Example &example : examples) {
    stage.starts[sequence++] = row;
    for (int32_t position = 0; position < example.inputs(); ++position, ++row) {
      stage.tokens[row] = example.tokens[position];
      stage.positions[row] = position;
      stage.targets[row] = example.tokens[position + 1];
      stage.tokensAfter[row] = static_cast<int32_t>(example.inputs()) - 1 - position;
      stage.lossWeights[row] = position + 1 >= example.firstTarget ? lossWeight : 0;
    }
    const std::span<float> weights = stage.lossWeights.subspan(row - example.inputs());
    for (const Gap &gap : example.gaps)
      std::ranges::fill(weights.subspan(gap.begin - 1, gap.end - gap.begin), 0.0F);
  }
  std::ranges::fill(stage.starts.subspan(sequence), row);

  const auto send = [&]<typename T>(StepRole role, std::span<T> array, T padding = 0) {
    std::fill(array.begin() + row, array.begin() + padded.tokens, padding);
    return device_.upload(executor_.stepArray(role), array.data(), padded.tokens * sizeof(T));
  };
  // A model may be NaN at a token that the data lacks, and a loss weight of 0 would not hide that.
  LLMC_TRY(send(StepRole::Tokens, stage.tokens, row > 0 ? stage.tokens[0] : 0));
  LLMC_TRY(send(StepRole::Positions, stage.positions));
  LLMC_TRY(send(StepRole::Targets, stage.targets));
  if (executor_.artifact().findStepArray(StepRole::TokensAfter) >= 0)
    LLMC_TRY(send(StepRole::TokensAfter, stage.tokensAfter));
  LLMC_TRY(send(StepRole::LossWeights, stage.lossWeights));
  LLMC_TRY(device_.upload(executor_.stepArray(StepRole::Starts), stage.starts.data(),
                          stage.starts.size_bytes()));
  LLMC_TRY(executor_.run(phase, padded));
  LLMC_TRY(device_.download(stage.logprobs.data(), executor_.stepArray(StepRole::Logprobs),
                            padded.tokens * sizeof(float)));
  stage.pendingTokens = padded.tokens;
  return stage.done->record();
}

Status Stepper::queueUpdate(const OptimizerSettings &optimizer) {
  auto *staged = reinterpret_cast<OptimizerSettings *>(update_.memory->address());
  *staged = optimizer;
  const DeviceAddress address = executor_.stepArray(StepRole::Optimizer);
  LLMC_TRY(device_.upload(address, staged, sizeof optimizer));
  LLMC_TRY(executor_.run(Phase::Update, {}));
  LLMC_TRY(device_.download(staged, address, sizeof optimizer));
  return update_.done->record();
}

Status Stepper::collect(Stage &stage) {
  const int64_t tokens = std::exchange(stage.pendingTokens, 0);
  if (tokens > 0)
    LLMC_TRY(stage.done->wait());
  for (int64_t row = 0; row < tokens; ++row)
    if (stage.lossWeights[row] != 0)
      lossSum_ -= stage.logprobs[row];
  return {};
}

Result<double> Stepper::finishPasses() {
  // Oldest first, so that the sum has the same order whichever stage a step began with.
  for (size_t age = 0; age < kStages; ++age)
    LLMC_TRY(collect(stages_[(nextStage_ + age) % kStages]));
  // The ranks of a replica all have its losses, and the first speaks for them.
  const Ranks &ranks = executor_.ranks();
  const double sum = std::exchange(lossSum_, 0);
  return ranks.place(ranks.all() & ~ranks.mesh().axesNamed(kBatchAxis)) == 0 ? sum : 0;
}

} // namespace llmc
