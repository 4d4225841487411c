#include "runtime/train/Stepper.h"

#include "kernels/abi/Random.h"
#include "runtime/artifact/ModelFlops.h"
#include "runtime/base/Stopwatch.h"
#include "runtime/train/MicroBatches.h"

#include <cmath>
#include <numeric>

namespace llmc {
namespace {

std::vector<double> totalOf(const std::vector<std::vector<float>> &passes) {
  std::vector<double> total(passes.empty() ? 0 : passes[0].size());
  for (const std::vector<float> &sums : passes)
    std::ranges::transform(total, sums, total.begin(), std::plus());
  return total;
}

} // namespace

Stepper::Stepper(Executor &executor, const StepperOptions &options)
    : executor_(executor), device_(executor.device()), options_(options) {
  options_.balances &= executor.artifact().training.balancedExperts > 0;
}

Result<std::unique_ptr<Stepper>> Stepper::create(Executor &executor,
                                                 const StepperOptions &options) {
  std::unique_ptr<Stepper> stepper(new Stepper(executor, options));
  for (PassArrays &arrays : stepper->ring_)
    LLMC_TRY(stepper->allocate(arrays));
  LLMC_TRY(stepper->allocate(stepper->update_, sizeof(OptimizerSettings)));
  Device &device = executor.device();
  LLMC_TRY(device.upload(executor.stepArray(StepRole::LoraScale), &options.loraScale,
                         sizeof options.loraScale));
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

Status Stepper::allocate(PassArrays &arrays) {
  constexpr int64_t kTokenArrays = 8;
  const int64_t tokenBytes = executor_.artifact().stepArrayBytes(StepRole::Tokens, Use::Training);
  const int64_t startBytes = executor_.artifact().stepArrayBytes(StepRole::Starts, Use::Training);
  const int64_t sumBytes = executor_.artifact().stepArrayBytes(StepRole::RouterSums, Use::Training);
  LLMC_TRY(allocate(arrays, kTokenArrays * tokenBytes + startBytes + 2 * sumBytes));
  DeviceAddress next = arrays.memory->address();
  const auto carve = [&]<typename T>(std::span<T> &array, int64_t bytes) {
    array = {reinterpret_cast<T *>(std::exchange(next, next + bytes)), bytes / sizeof(T)};
  };
  carve(arrays.tokens, tokenBytes);
  carve(arrays.positions, tokenBytes);
  carve(arrays.targets, tokenBytes);
  carve(arrays.tokensAfter, tokenBytes);
  carve(arrays.lossWeights, tokenBytes);
  carve(arrays.logprobs, tokenBytes);
  carve(arrays.noiseKeys, tokenBytes);
  carve(arrays.tokenShares, tokenBytes);
  carve(arrays.starts, startBytes);
  carve(arrays.routerSums, sumBytes);
  carve(arrays.otherRouterSums, sumBytes);
  return {};
}

/// A row's last token predicts nothing, but transformers counts its routing.
int64_t Stepper::tokensOf(const Example &example) const {
  const bool hasRoom = example.inputs() < executor_.artifact().maxSequenceLength;
  return example.inputs() + (options_.balances && hasRoom ? 1 : 0);
}

/// A pass without examples runs on one token of padding.
StepSizes Stepper::sizesOf(std::span<const Example> examples) const {
  if (examples.empty())
    return {};
  StepSizes sizes{0, std::ssize(examples), 0};
  for (const Example &example : examples) {
    sizes.tokens += tokensOf(example);
    sizes.context = std::max(sizes.context, tokensOf(example));
  }
  return sizes;
}

Result<StepResult> Stepper::step(int64_t number, std::span<const Example> examples,
                                 const OptimizerSettings &optimizer) {
  const Stopwatch wholeStep;
  StepResult result;
  std::vector<Example> noisy(examples.begin(), examples.end());
  for (int place = 0; options_.dropoutSeed && place < std::ssize(noisy); ++place)
    noisy[place].noise = noiseKey(scramble64(*options_.dropoutSeed) + number, place) | 1;
  LLMC_ASSIGN(const int64_t targets, queuePasses(Phase::Train, noisy));

  // The CPU does the update while it is queued, and a GPU while it is waited for.
  const Stopwatch queueing;
  LLMC_TRY(queueUpdate(optimizer));
  result.updateSeconds = queueing.seconds();
  LLMC_TRY(finishPasses());
  const Stopwatch waiting;
  LLMC_TRY(update_.done->wait());
  result.updateSeconds += waiting.seconds();

  const auto *returned = reinterpret_cast<const OptimizerSettings *>(update_.memory->address());
  result.gradientNorm = std::sqrt(returned->sumOfSquares);
  const Ranks &ranks = executor_.ranks();
  std::array sums{takeLoss(targets), ranks.leads() ? wholeStep.seconds() : 0};
  ranks.reduce(ranks.all(), Reduction::Sum, sums);
  result.loss = sums[0];
  result.seconds = sums[1];
  for (const Example &example : examples) {
    result.tokens += example.inputs();
    result.modelFlops += trainingFlops(executor_.artifact(), example.inputs());
  }
  return result;
}

Result<double> Stepper::evaluate(std::span<const Example> examples) {
  LLMC_ASSIGN(const int64_t targets, queuePasses(Phase::Evaluate, examples));
  LLMC_TRY(finishPasses());
  const Ranks &ranks = executor_.ranks();
  return ranks.reduced(ranks.all(), Reduction::Sum, takeLoss(targets));
}

Result<int64_t> Stepper::queuePasses(Phase phase, std::span<const Example> examples) {
  Totals totals{.tokens = sizesOf(examples).tokens};
  for (const Example &example : examples)
    totals.targets += example.targets();
  const Artifact &artifact = executor_.artifact();
  const Ranks &ranks = executor_.ranks();
  const std::vector<MicroBatch> batches =
      microBatchesOf(examples, *artifact.program(phase), artifact.mesh, ranks.replica());

  // The gradient of the load-balancing loss needs the experts' loads over all passes.
  if (options_.balances && phase == Phase::Train && batches.size() > 1) {
    for (const MicroBatch &batch : batches)
      LLMC_TRY(queuePass(Phase::Evaluate, batch, totals, {}));
    LLMC_TRY(finishPasses());
    lossSum_ = 0;
  }
  const std::vector<std::vector<float>> counted = std::exchange(routerSums_, {});
  const std::vector<double> total = totalOf(counted);
  std::vector<float> others(total.size());
  const auto queue = [&](Phase part, size_t pass) {
    for (size_t index = 0; index < others.size(); ++index)
      others[index] = static_cast<float>(total[index] - counted[pass][index]);
    return queuePass(part, batches[pass], totals, others);
  };
  // One forward, one backward: a stage runs ahead by a pass for each stage after it.
  const bool isCut = phase == Phase::Train && artifact.mesh.stages() > 1;
  const size_t lead = isCut ? artifact.mesh.stages() - 1 - ranks.stage() : 0;
  for (size_t pass = 0; pass < batches.size() + lead; ++pass) {
    if (pass < batches.size())
      LLMC_TRY(queue(phase, pass));
    if (isCut && pass >= lead)
      LLMC_TRY(queue(Phase::Backward, pass - lead));
  }
  return totals.targets;
}

int32_t Stepper::pack(std::span<const Example> examples, const Totals &totals,
                      PassArrays &arrays) const {
  const float lossWeight = 1 / static_cast<float>(totals.targets);
  const float share = options_.balances ? 1 / static_cast<float>(totals.tokens) : 0;
  int32_t row = 0, sequence = 0;
  for (const Example &example : examples) {
    arrays.starts[sequence++] = row;
    const std::span<float> weights = arrays.lossWeights.subspan(row);
    const auto tokens = static_cast<int32_t>(tokensOf(example));
    for (int32_t position = 0; position < tokens; ++position, ++row) {
      const bool predicts = position < example.inputs();
      arrays.tokens[row] = example.tokens[position];
      arrays.positions[row] = position;
      arrays.targets[row] = predicts ? example.tokens[position + 1] : 0;
      arrays.tokensAfter[row] = tokens - 1 - position;
      arrays.lossWeights[row] = predicts && position + 1 >= example.firstTarget ? lossWeight : 0;
      arrays.tokenShares[row] = share;
      arrays.noiseKeys[row] = static_cast<int32_t>(
          example.noise == 0 ? 0 : std::max(noiseBits(example.noise, position), 1U));
    }
    for (const Gap &gap : example.gaps)
      std::ranges::fill(weights.subspan(gap.begin - 1, gap.end - gap.begin), 0.0F);
  }
  std::ranges::fill(arrays.starts.subspan(sequence), row);
  return row;
}

Status Stepper::queuePass(Phase phase, std::span<const Example> examples, const Totals &totals,
                          std::span<const float> otherRouterSums) {
  PassArrays &arrays = ring_[nextInRing_++ % kRingSize];
  LLMC_TRY(collect(arrays));
  const StepSizes padded = executor_.paddedSizes(phase, sizesOf(examples));
  const int32_t live = pack(examples, totals, arrays);

  const auto send = [&]<typename T>(StepRole role, std::span<T> array) {
    if (executor_.artifact().findStepArray(role) < 0)
      return Status();
    return device_.upload(executor_.stepArray(role), array.data(), array.size_bytes());
  };
  const auto sendPadded = [&]<typename T>(StepRole role, std::span<T> array, T padding = 0) {
    std::fill(array.begin() + live, array.begin() + padded.tokens, padding);
    return send(role, array.first(padded.tokens));
  };
  // A model may be NaN at a token that the data lacks, and a loss weight of 0 would not hide that.
  LLMC_TRY(sendPadded(StepRole::Tokens, arrays.tokens, live > 0 ? arrays.tokens[0] : 0));
  LLMC_TRY(sendPadded(StepRole::Positions, arrays.positions));
  LLMC_TRY(sendPadded(StepRole::Targets, arrays.targets));
  LLMC_TRY(sendPadded(StepRole::TokensAfter, arrays.tokensAfter));
  LLMC_TRY(sendPadded(StepRole::LossWeights, arrays.lossWeights));
  LLMC_TRY(sendPadded(StepRole::NoiseKeys, arrays.noiseKeys));
  LLMC_TRY(sendPadded(StepRole::TokenShares, arrays.tokenShares));
  LLMC_TRY(send(StepRole::Starts, arrays.starts));
  std::ranges::fill(arrays.otherRouterSums, 0.0F);
  std::ranges::copy(otherRouterSums, arrays.otherRouterSums.begin());
  LLMC_TRY(send(StepRole::OtherRouterSums, arrays.otherRouterSums));

  LLMC_TRY(executor_.run(phase, padded));
  arrays.isQueued = true;
  const Ranks &ranks = executor_.ranks();
  if (!ranks.isOnLastStage() || (phase == Phase::Train && ranks.mesh().stages() > 1))
    return arrays.done->record();
  LLMC_TRY(device_.download(arrays.logprobs.data(), executor_.stepArray(StepRole::Logprobs),
                            padded.tokens * sizeof(float)));
  if (options_.balances)
    LLMC_TRY(device_.download(arrays.routerSums.data(), executor_.stepArray(StepRole::RouterSums),
                              arrays.routerSums.size_bytes()));
  arrays.pendingTokens = padded.tokens;
  return arrays.done->record();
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

Status Stepper::collect(PassArrays &arrays) {
  if (std::exchange(arrays.isQueued, false))
    LLMC_TRY(arrays.done->wait());
  const int64_t tokens = std::exchange(arrays.pendingTokens, 0);
  if (tokens == 0)
    return {};
  if (options_.balances)
    routerSums_.emplace_back(arrays.routerSums.begin(), arrays.routerSums.end());
  for (int64_t row = 0; row < tokens; ++row)
    if (arrays.lossWeights[row] != 0)
      lossSum_ -= arrays.logprobs[row];
  return {};
}

Status Stepper::finishPasses() {
  // Oldest first, so that the sum has the same order whichever arrays a step began with.
  for (size_t age = 0; age < kRingSize; ++age)
    LLMC_TRY(collect(ring_[(nextInRing_ + age) % kRingSize]));
  return {};
}

double Stepper::takeLoss(int64_t targets) {
  const double mean = std::exchange(lossSum_, 0) / static_cast<double>(targets);
  const std::vector<double> total = totalOf(std::exchange(routerSums_, {}));
  const Ranks &ranks = executor_.ranks();
  if (!ranks.speaks())
    return 0;
  // Every replica has the routers' sums over them all.
  if (ranks.replica() > 0)
    return mean;
  const auto probabilities = total.begin() + std::ssize(total) / 2;
  const Training &training = executor_.artifact().training;
  return mean + training.balance * static_cast<double>(training.balancedExperts) *
                    std::inner_product(total.begin(), probabilities, probabilities, 0.0);
}

} // namespace llmc
