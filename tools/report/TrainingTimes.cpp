#include "tools/report/TrainingTimes.h"

#include "runtime/base/Stopwatch.h"
#include "runtime/train/Stepper.h"
#include "runtime/train/TrainingSettings.h"
#include "tools/cli/terminal/ProgressBar.h"
#include "tools/report/CollectiveReport.h"

#include <cmath>
#include <random>

namespace llmc {
namespace {

constexpr int64_t kLeastSteps = 3, kMostSteps = 50;
constexpr double kLeastSeconds = 2;

double medianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

template <typename Work>
Result<double> secondsOf(Work work) {
  const Stopwatch watch;
  LLMC_TRY(work());
  return watch.seconds();
}

class Timer {
public:
  Timer(Executor &executor, Stepper &stepper, const TrainingWorkload &workload)
      : executor_(executor), stepper_(stepper),
        settings_(TrainingSettings{.steps = 2 * kMostSteps}.resolved(executor.artifact(), 0)),
        defersUpdate_(executor.artifact().program(Phase::Settle) != nullptr),
        rows_(workload.batch, std::vector<int32_t>(workload.length + 1)), examples_(rows_.size()) {
    std::ranges::transform(rows_, examples_.begin(), [](const auto &row) { return Example{row}; });
    executor.ranks().barrier(executor.ranks().all());
  }

  /// The warm-up prepares graphs and touches memory. A deferred update first runs in step 2.
  Result<TrainingTimes> timeSteps() {
    for (int count = 0; count < (defersUpdate_ ? 2 : 1); ++count)
      LLMC_TRY(step().status());
    const Traffic trafficBefore = trafficOfAllStages(executor_.device());
    StepResult result;
    std::vector<double> whole, passes, updates;
    double seconds = 0;
    while (std::ssize(whole) < (seconds < kLeastSeconds ? kMostSteps : kLeastSteps)) {
      LLMC_ASSIGN(result, step());
      seconds += result.seconds;
      whole.push_back(result.seconds);
      passes.push_back(result.seconds - result.updateSeconds);
      updates.push_back(result.updateSeconds);
    }
    return TrainingTimes{.steps = std::ssize(whole),
                         .tokens = result.tokens,
                         .modelFlops = result.modelFlops,
                         .step = medianOf(whole),
                         .forwardAndBackward = medianOf(passes),
                         .updateAlone = medianOf(updates),
                         .trafficBefore = trafficBefore,
                         .trafficAfter = trafficOfAllStages(executor_.device())};
  }

  /// A deferred update runs within the next step, unless it is settled first.
  Status separateUpdate(TrainingTimes &times) {
    if (!defersUpdate_)
      return {};
    std::vector<double> passes, updates;
    for (int count = 0; count < kLeastSteps; ++count) {
      LLMC_ASSIGN(const double settling, secondsOf([&] { return executor_.settle(); }));
      // Settling makes the next pass load the weights that the device keeps.
      LLMC_TRY(stepper_.evaluate(std::span(examples_).first(1)).status());
      LLMC_ASSIGN(const StepResult result, step());
      passes.push_back(result.seconds - result.updateSeconds);
      updates.push_back(settling + result.updateSeconds);
    }
    times.forwardAndBackward = medianOf(passes);
    times.updateAlone = medianOf(updates);
    return {};
  }

  Result<double> timeForward() {
    const auto pass = [&] { return stepper_.evaluate(examples_).status(); };
    LLMC_TRY(pass());
    std::vector<double> passes(kLeastSteps);
    for (double &seconds : passes) {
      LLMC_ASSIGN(seconds, secondsOf(pass));
    }
    return medianOf(passes);
  }

private:
  /// Each has new tokens.
  Result<StepResult> step() {
    std::uniform_int_distribution<int32_t> anyToken(0, executor_.artifact().vocabulary - 1);
    for (std::vector<int32_t> &row : rows_)
      std::ranges::generate(row, [&] { return anyToken(random_); });
    ++steps_;
    LLMC_ASSIGN(const StepResult result,
                stepper_.step(steps_, examples_, settings_.optimizerAt(steps_)));
    // Such a step skips its update, and would look faster than it is.
    if (!std::isfinite(result.gradientNorm))
      return fail("the gradient is not finite at step {}, so the step cannot be timed", steps_);
    progress_.update(steps_, 0);
    return result;
  }

  Executor &executor_;
  Stepper &stepper_;
  TrainingSettings settings_;
  bool defersUpdate_;
  std::vector<std::vector<int32_t>> rows_;
  std::vector<Example> examples_;
  std::minstd_rand random_; // NOLINT(bugprone-random-generator-seed): every run is the same work.
  ProgressBar progress_{"measuring", ProgressBar::Unit::Items};
  int64_t steps_ = 0;
};

} // namespace

Result<TrainingTimes> timeTraining(Executor &executor, const TrainingWorkload &workload) {
  LLMC_ASSIGN(const auto stepper, Stepper::create(executor, {}));
  Timer timer(executor, *stepper, workload);
  LLMC_ASSIGN(TrainingTimes times, timer.timeSteps());
  LLMC_TRY(timer.separateUpdate(times));
  LLMC_ASSIGN(times.forward, timer.timeForward());
  return times;
}

Status runTrainingSteps(Executor &executor, const TrainingWorkload &workload) {
  LLMC_ASSIGN(const auto stepper, Stepper::create(executor, {}));
  return Timer(executor, *stepper, workload).timeSteps().status();
}

} // namespace llmc
