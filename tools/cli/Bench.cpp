#include "tools/cli/Bench.h"

#include "runtime/base/Stopwatch.h"
#include "tools/cli/TrainingBench.h"
#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"
#include "tools/report/BenchReport.h"
#include "tools/report/CollectiveReport.h"

#include <cmath>
#include <fstream>
#include <numbers>
#include <random>

namespace llmc {
namespace {

constexpr int64_t kDefaultLength = 128, kMostRequests = 1 << 24;

/// Sends random prompts, and charges the time between the ends of two steps to the second.
class StepTimer : public Client {
public:
  StepTimer(Measurements &measured, int64_t vocabulary, std::string label)
      : measured_(measured), token_(0, vocabulary - 1),
        progress_(std::move(label), ProgressBar::Unit::Items) {
    for (const auto [prompt, answer] : measured.workload.requests)
      allTokens_ += prompt + (answer - 1) * measured.settings.numBeams;
  }

  bool ready() override { return sent_ - ended_ < measured_.workload.batch; }

  std::optional<Result<Request>> next() override {
    if (sent_ == std::ssize(measured_.workload.requests))
      return std::nullopt;
    const auto [prompt, answer] = measured_.workload.requests[sent_++];
    Request request{std::vector<int32_t>(prompt), measured_.settings};
    request.settings.maxNewTokens = answer;
    request.settings.ignoreEos = true;
    request.settings.stop.clear();
    request.settings.reusePrefix = false; // The warm-up has the same prompts.
    for (int32_t &token : request.prompt)
      token = token_(random_);
    return request;
  }

  void answer(const Result<Completion> &completion) override {
    if (!completion.ok())
      failure_ = completion.status();
  }
  bool cancelled() override { return !failure_.ok(); }

  void stepped(const StepReport &step) override {
    const double seconds = watch_.seconds() - measured_.totalSeconds;
    measured_.totalSeconds += seconds;
    measured_.runs += step.sequences;
    measured_.attendedPositions += step.attendedPositions;
    if (step.promptTokens > 0) {
      measured_.prefill.promptTokens += step.promptTokens;
      measured_.prefill.seconds += seconds;
    } else {
      ++measured_.decodeSteps;
      countDecode(step, seconds);
    }
    ended_ += step.endedRequests;
    tokens_ += step.tokens - step.drafts.drafted + step.drafts.accepted;
    progress_.update(std::min(tokens_, allTokens_), allTokens_);
  }

  const Status &failure() const { return failure_; }

private:
  void countDecode(const StepReport &step, double seconds) {
    DecodeTotals &decode = measured_.decode;
    if ((step.phase != Phase::Decode && !measured_.speculates) || step.sequences < decode.sequences)
      return;
    if (step.sequences > decode.sequences)
      decode = {step.sequences};
    ++decode.steps;
    decode.drafts.drafted += step.drafts.drafted;
    decode.drafts.accepted += step.drafts.accepted;
    decode.attendedPositions += step.attendedPositions;
    decode.seconds += seconds;
  }

  Measurements &measured_;
  std::minstd_rand random_; // NOLINT(bugprone-random-generator-seed): every run is the same work.
  std::uniform_int_distribution<int32_t> token_;
  ProgressBar progress_;
  int64_t sent_ = 0, ended_ = 0, tokens_ = 0, allTokens_ = 0;
  Status failure_;
  Stopwatch watch_;
};

Status timeSteps(Model &model, Measurements &measured, std::string label) {
  StepTimer timer(measured, model.executor().artifact().vocabulary, std::move(label));
  LLMC_TRY(answerInOrder(model.engine(), timer));
  return timer.failure();
}

/// Prompts are spread evenly in the logarithm of their length. Multiples of an irrational number
/// cover a range evenly in any run of them, and are the same on every machine.
std::vector<ServingWorkload::Lengths> mixLengths(const ServingWorkload &most, int64_t count) {
  const double ratio = static_cast<double>(most.shortestPrompt) / most.promptLength;
  std::vector<ServingWorkload::Lengths> requests;
  for (int64_t index = 0; index < count; ++index) {
    const double down = std::fmod(index * std::numbers::phi, 1);
    const double cut = 0.75 * std::fmod(index * std::numbers::sqrt2, 1);
    requests.push_back({std::llround(most.promptLength * std::pow(ratio, down)),
                        most.newTokens - static_cast<int64_t>(cut * most.newTokens)});
  }
  return requests;
}

Result<ServingWorkload> chooseWorkload(const BenchOptions &options, const Artifact &artifact) {
  const int64_t limit = artifact.maxSequenceLength;
  const auto orDefault = [](int64_t given, int64_t room) {
    return given > 0 ? given : std::clamp<int64_t>(room, 1, kDefaultLength);
  };
  ServingWorkload workload{std::max<int64_t>(options.batch, 1)};
  workload.promptLength = orDefault(options.promptLength,
                                    options.newTokens > 0 ? limit - options.newTokens : limit / 2);
  workload.newTokens = orDefault(options.newTokens, limit - workload.promptLength);
  if (workload.newTokens > limit - workload.promptLength)
    return fail("--prompt-len {} plus --new-tokens {} is over the limit of {} (compile's "
                "--max-seq-len)",
                workload.promptLength, workload.newTokens, limit);
  const int64_t beams = options.settings.over({}).numBeams, replicas = artifact.mesh.replicas();
  if (workload.batch > artifact.maxBatch / beams * replicas)
    return fail("--batch {}{} is over the limit of {} sequences (compile's --max-batch)",
                workload.batch, beams > 1 ? fmt::format(" of {} beams", beams) : "",
                artifact.maxBatch * replicas);
  const int64_t count = options.requests > 0 ? options.requests : workload.batch;
  if (count < workload.batch || count > kMostRequests)
    return fail("--requests is {}; it must be from --batch, {}, to {}", count, workload.batch,
                kMostRequests);
  if (options.shortestPrompt > workload.promptLength)
    return fail("--shortest-prompt {} is over the --prompt-len of {}", options.shortestPrompt,
                workload.promptLength);
  workload.shortestPrompt = options.shortestPrompt;
  if (options.shortestPrompt > 0)
    workload.requests = mixLengths(workload, count);
  else
    workload.requests.assign(count, {workload.promptLength, workload.newTokens});
  return workload;
}

/// A device with fixed sizes prepares each bucket on its first use, so it rehearses a whole batch.
/// Mixed traffic keeps meeting new buckets, and that cost is part of what it measures.
ServingWorkload warmUpFor(const ServingWorkload &workload, const Device &device) {
  ServingWorkload warmUp{workload.batch, workload.promptLength, workload.newTokens};
  if (!device.needsFixedSizes() || workload.shortestPrompt > 0)
    warmUp = {workload.batch, std::min<int64_t>(workload.promptLength, 8),
              std::min<int64_t>(workload.newTokens, 4)};
  warmUp.requests.assign(warmUp.batch, {warmUp.promptLength, warmUp.newTokens});
  return warmUp;
}

/// One probe may fall in a busy moment of the host. So the limits are the best of as many as fit
/// in the time that the workload took, up to a few seconds.
Roofline measureLimits(Executor &executor, double workloadSeconds) {
  constexpr double kMostSeconds = 3;
  const Stopwatch watch;
  Roofline best{peakFlopsOf(executor), readBandwidthOf(executor.device())};
  while (best.bytesPerSecond > 0 && watch.seconds() < std::min(workloadSeconds, kMostSeconds))
    best = {std::max(best.flopsPerSecond, peakFlopsOf(executor)),
            std::max(best.bytesPerSecond, readBandwidthOf(executor.device()))};
  return best;
}

} // namespace

// getrusage would not do: its figure starts from the size of the process that started this one.
int64_t peakResidentBytes() {
  std::ifstream status("/proc/self/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:")
      status >> kibibytes;
  return kibibytes << 10;
}

ModelOptions benchedWeights(ModelOptions given, const Artifact &artifact) {
  given.randomWeights |= artifact.randomWeights && given.weights.empty();
  if (!given.randomWeights && given.weights.empty() && artifact.checkpoint.absolutePath.empty()) {
    printWarning(given.artifact + " has no checkpoint, so its weights are random");
    given.randomWeights = true;
  }
  return given;
}

Status bench(const BenchOptions &options) {
  LLMC_TRY(options.settings.check());
  Measurements measured;
  ModelOptions source = options.model;
  {
    LLMC_ASSIGN(const Artifact artifact, readArtifact(source.artifact));
    if (artifact.training.kind != TrainingKind::None)
      return benchTraining(options, artifact);
    LLMC_ASSIGN(measured.workload, chooseWorkload(options, artifact));
    source = benchedWeights(source, artifact);
  }
  measured.randomWeights = source.randomWeights;
  measured.speculates = !source.drafts.source.empty();

  const Stopwatch loading;
  LLMC_ASSIGN(const auto loaded, loadModel(source));
  Model &model = *loaded;
  Device &device = model.executor().device();
  LLMC_TRY(device.synchronize());
  measured.loadSeconds = loading.seconds();
  LLMC_ASSIGN(measured.settings, resolveSettings(model, options.settings));

  Measurements warmUp{warmUpFor(measured.workload, device), measured.settings};
  LLMC_TRY(timeSteps(model, warmUp, "warming up"));
  measured.trafficBefore = trafficOfAllStages(device);
  LLMC_TRY(timeSteps(model, measured, "measuring"));
  measured.trafficAfter = trafficOfAllStages(device);

  // Before the bandwidth probe, whose buffer is no part of running the model.
  measured.peakResidentBytes = peakResidentBytes();
  measured.roofline = measureLimits(model.executor(), measured.totalSeconds);
  if (options.profile) {
    const ServingWorkload &workload = measured.workload;
    Measurements slowed{workload, measured.settings};
    LLMC_ASSIGN(measured.profile,
                profile(model.executor(), measured.roofline,
                        {workload.promptLength, workload.promptLength + workload.newTokens / 2},
                        [&] { return timeSteps(model, slowed, "profiling"); }));
  }
  printResult(formatBenchReport(measured, model.executor(), options.json));
  return {};
}

} // namespace llmc
