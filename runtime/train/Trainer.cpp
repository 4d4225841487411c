#include "runtime/train/Trainer.h"

#include "runtime/base/Stopwatch.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/train/TrainedArrays.h"

#include <charconv>
#include <cmath>

namespace llmc {
namespace {

constexpr double kSecondsBetweenSaves = 600;
constexpr char kBatchFlag[] = "--batch";
constexpr char kData[] = "the data";
constexpr char kJoined[] = " (answers joined)";
constexpr char kMaths[] = "the model's maths";
constexpr char kDropout[] = "dropout", kBalance[] = "the load-balancing loss";

LoraSettings chooseLora(const Artifact &artifact, const TrainingSettings &settings,
                        const Adapter *adapter) {
  const int64_t rank = artifact.training.loraRank;
  LoraSettings lora = adapter ? adapter->settings() : LoraSettings{rank, 2.0 * rank};
  lora.alpha = settings.loraAlpha.value_or(lora.alpha);
  return lora;
}

/// Saves hold these names and spellings, so neither may change. A new setting joins them only when
/// it is not at its default, so that older saves still resume.
RunIdentity identify(const Artifact &artifact, const Dataset &dataset,
                     const TrainingSettings &settings, const LoraSettings &lora) {
  const auto text = [](auto value) { return fmt::format("{}", value); };
  RunIdentity identity = {
      {"the model", fmt::format("{} parameters in {} with {} trained", artifact.parameters,
                                nameOf(artifact.dataType), artifact.trainedParameters())},
      {kData, fmt::format("{} rows with hash {:016x}{}", dataset.size(), dataset.fingerprint(),
                          dataset.joinsAnswers() ? kJoined : "")},
      {kBatchFlag, text(settings.batch)},
      {"--lr", text(settings.learningRate.value_or(0))},
      {"--schedule", text(kScheduleNames[static_cast<int>(settings.schedule)])},
      {"--warmup-steps", text(settings.warmupSteps)},
      {"--weight-decay", text(settings.weightDecay)},
      {"--max-grad-norm", text(settings.maxGradientNorm)},
      {"--no-shuffle", settings.shuffle ? "off" : "on"},
      {"--seed", text(settings.seed)},
      {"--eval-fraction", text(settings.evalFraction)}};
  if (artifact.modelHash != 0)
    identity[kMaths] = fmt::format("that with hash {:016x}", artifact.modelHash);
  // At a constant rate, the first steps of a longer run are those of a shorter one.
  if (settings.schedule != Schedule::Constant)
    identity["--steps"] = text(settings.steps);
  if (artifact.training.kind == TrainingKind::Lora)
    identity["--lora-alpha"] = text(lora.alpha) + (lora.useRslora ? " with rsLoRA" : "");
  return identity;
}

/// A save that has no hash of its model is held to the config that it was saved with, if any.
Status restore(const OutputFolder &output, Executor &executor, RunIdentity identity, bool newData) {
  if (output.savedSetting(kMaths).empty()) {
    identity.erase(kMaths);
    LLMC_TRY(checkConfigIn(output.path(), executor.artifact().checkpoint.config)
                 .within("cannot resume " + output.path().string()));
  }
  // Judged last, since the way out that this error offers mends nothing else.
  const std::string saved = output.savedSetting(kData), now = std::exchange(identity[kData], saved);
  LLMC_TRY(output.restore(executor, identity));
  if (saved == now || newData)
    return {};
  return fail("cannot resume {}: the data was {} and is now {}; to go on with these rows, add "
              "--new-data",
              output.path().string(), saved, now);
}

/// The default batch depends on the mesh, and a run may go on with another.
TrainingSettings withSavedBatch(TrainingSettings settings, const OutputFolder &output) {
  if (const std::string saved = output.savedSetting(kBatchFlag); settings.batch == 0)
    std::from_chars(saved.data(), saved.data() + saved.size(), settings.batch);
  return settings;
}

/// A run goes on without a regularizer that it was begun without.
bool mayHave(const char *setting, const OutputFolder &output) {
  return !output.savedStep() || !output.savedSetting(setting).empty();
}

} // namespace

bool resumesRowForEachTurn(const OutputFolder &output) {
  return output.savedStep() && !output.savedSetting(kData).ends_with(kJoined);
}

bool lacksLoraDropout(const Artifact &artifact, const LoraSettings &adapter) {
  const auto decides = [](const std::string &flag) {
    return flag.starts_with("--lora-dropout=") || flag == "--no-dropout=true";
  };
  return artifact.training.kind == TrainingKind::Lora && adapter.dropout > 0 &&
         std::ranges::none_of(artifact.flags, decides);
}

Result<Trainer> Trainer::create(Executor &executor, const Dataset &dataset,
                                const TrainingSettings &settings, const LoraStart &start,
                                OutputFolder output) {
  const Artifact &artifact = executor.artifact();
  const TrainingSettings asked = withSavedBatch(settings, output);
  LLMC_TRY(asked.check());
  LLMC_ASSIGN(DataOrder order, DataOrder::create(dataset, settings));
  Trainer trainer(executor, std::move(order), std::move(output));
  trainer.settings_ = asked.resolved(artifact, trainer.order_.trainingExamples());
  const bool lora = artifact.training.kind == TrainingKind::Lora;
  if (lora)
    trainer.lora_ = chooseLora(artifact, settings, start.adapter);
  bool &dropout = trainer.settings_.dropout;
  dropout = dropout && mayHave(kDropout, trainer.output_);
  // One without its source cannot be compiled again, and trains as it always did.
  if (dropout && !artifact.source.empty() && lacksLoraDropout(artifact, trainer.lora_))
    return fail("{0} has a \"lora_dropout\" of {1}, and the artifact none; compile with "
                "--lora-dropout {1}, or pass --no-dropout",
                start.adapter->folder().string(), trainer.lora_.dropout);
  dropout = dropout && !artifact.training.dropout.empty();
  if (dropout && artifact.training.loraDropout > 0)
    trainer.lora_.dropout = artifact.training.loraDropout;
  trainer.balances_ = artifact.training.balance > 0 && mayHave(kBalance, trainer.output_);
  trainer.identity_ = identify(artifact, dataset, trainer.settings_, trainer.lora_);
  if (lora)
    trainer.identity_["the base model"] = start.base;
  if (dropout)
    trainer.identity_[kDropout] = artifact.training.dropout;
  if (trainer.balances_)
    trainer.identity_[kBalance] = fmt::format("{}", static_cast<float>(artifact.training.balance));

  if (const std::optional<int64_t> saved = trainer.output_.savedStep()) {
    LLMC_TRY(restore(trainer.output_, executor, trainer.identity_, settings.newData));
    if (*saved > trainer.settings_.steps)
      return fail("cannot resume {}: it is at step {}, past this run's last of {}; raise --steps "
                  "or --epochs",
                  trainer.output_.path().string(), *saved, trainer.settings_.steps);
    if (*saved == trainer.settings_.steps &&
        trainer.output_.savedSetting(kData) != trainer.identity_[kData])
      return fail("cannot resume {}: it has done all {} steps, so none is left for the new data; "
                  "raise --steps or --epochs",
                  trainer.output_.path().string(), *saved);
    trainer.step_ = *saved;
  } else if (lora) {
    LLMC_TRY(loadFactors(executor, start.adapter, settings.seed));
  }
  LLMC_ASSIGN(trainer.stepper_,
              Stepper::create(executor, {trainer.lora_.scale(),
                                         dropout ? std::optional(settings.seed) : std::nullopt,
                                         trainer.balances_}));
  return trainer;
}

std::string Trainer::describeRegularizers() const {
  std::string line = settings_.dropout ? "rates of dropout: " + identity_.at(kDropout) : "";
  if (balances_)
    line += fmt::format("{}{} has the weight {}", line.empty() ? "" : "; ", kBalance,
                        identity_.at(kBalance));
  return line;
}

Status Trainer::run(TrainingClient &client, const Intervals &intervals) {
  if (settings_.warmupSteps >= settings_.steps)
    client.warn(fmt::format("--warmup-steps {} is not below the {} steps of the run, so the rate "
                            "never reaches --lr",
                            settings_.warmupSteps, settings_.steps));
  executor_.ranks().barrier(executor_.ranks().all());
  if (step_ == 0)
    LLMC_TRY(evaluate(client));

  const auto due = [&](int64_t interval) {
    return step_ == settings_.steps || (interval > 0 && step_ % interval == 0);
  };
  Stopwatch sinceSave;
  for (bool interrupted = false; step_ < settings_.steps && !interrupted;) {
    LLMC_TRY(step(client));
    if (due(intervals.evaluate) && !onAnyRank(client.interrupted()))
      LLMC_TRY(evaluate(client));
    // Signals and clocks differ between ranks. Nearly always, one exchange settles both.
    const bool overdue = intervals.save == 0 && sinceSave.seconds() >= kSecondsBetweenSaves;
    if (onAnyRank(client.interrupted() || overdue) || due(intervals.save)) {
      interrupted = onAnyRank(client.interrupted());
      LLMC_TRY(save(client));
      sinceSave = {};
    }
  }
  // The run's result is safe by now, so this is no failure of the run.
  if (const Status drawn = executor_.ranks().leads() ? output_.drawCurve() : Status(); !drawn.ok())
    client.warn(drawn.within("the loss curve was not written").message());
  return {};
}

Status Trainer::step(TrainingClient &client) {
  const int64_t step = step_ + 1;
  LLMC_ASSIGN(const StepResult result, stepper_->step(step, order_.batch(step, settings_.batch),
                                                      settings_.optimizerAt(step)));
  if (!std::isfinite(result.loss))
    return diverged(fmt::format("the loss of step {}", step), result.loss);
  if (!std::isfinite(result.gradientNorm))
    return diverged(fmt::format("the gradient's norm at step {}", step), result.gradientNorm);
  step_ = step;
  output_.curve().training.add(step, result.loss);
  client.stepped(step, result);
  return {};
}

Status Trainer::evaluate(TrainingClient &client) {
  if (order_.heldOut().empty())
    return {};
  LLMC_ASSIGN(const double loss, stepper_->evaluate(order_.heldOut()));
  if (!std::isfinite(loss))
    return diverged(fmt::format("the held-out loss after step {}", step_), loss);
  output_.curve().heldOut.add(step_, loss);
  client.evaluated(step_, loss);
  // The reader of rank 0's output may be slow.
  executor_.ranks().barrier(executor_.ranks().all());
  return {};
}

Status Trainer::save(TrainingClient &client) {
  // No loss has seen the last update yet, and a bad one must not replace a good save.
  LLMC_ASSIGN(const double loss, stepper_->evaluate(order_.batch(step_ + 1, settings_.batch)));
  if (!std::isfinite(loss))
    return diverged(fmt::format("the loss after step {}", step_), loss);
  return output_.save(executor_, lora_, identity_, step_,
                      [&](const std::string &message) { client.warn(message); });
}

bool Trainer::onAnyRank(bool condition) const {
  const Ranks &ranks = executor_.ranks();
  return ranks.reduced(ranks.all(), Reduction::Max, int64_t{condition}) != 0;
}

Status Trainer::diverged(std::string_view what, double value) const {
  const std::optional<int64_t> saved = output_.savedStep();
  return fail("{} is not finite ({}), so training stopped; {}{}", what, std::fabs(value),
              saved ? fmt::format("{} keeps step {}", output_.path().string(), *saved)
                    : "nothing was saved",
              step_ > 0 ? "; try a lower --lr" : "");
}

} // namespace llmc
