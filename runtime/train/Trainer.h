// A training run from its first step to its last: the data's order, held-out losses and saves.
#pragma once

#include "runtime/train/DataOrder.h"
#include "runtime/train/OutputFolder.h"
#include "runtime/train/Stepper.h"

namespace llmc {

/// Hears how a run goes. Steps count from 1, and step 0 is the model before any.
class TrainingClient {
public:
  virtual ~TrainingClient() = default;
  virtual void stepped(int64_t step, const StepResult &result) = 0;
  virtual void evaluated(int64_t step, double loss) = 0;
  virtual void warn(const std::string &message) = 0;
  /// Asked after each step. True on any rank saves and ends the run.
  virtual bool interrupted() = 0;
};

/// How often, in steps, besides at the end. These do not change the losses.
struct Intervals {
  int64_t save = 0;     ///< 0 is every few minutes.
  int64_t evaluate = 0; ///< 0 is only at the start.
};

/// What a run with LoRA starts from.
struct LoraStart {
  const Adapter *adapter = nullptr; ///< Has the first factors. Null makes new ones.
  std::string base;                 ///< From fingerprintBase().
};

/// Whether `output` is to be resumed, and its run has a row for each answer of a conversation.
bool resumesRowForEachTurn(const OutputFolder &output);

/// Whether the adapter asks for dropout that the artifact lacks, and that its flags did not rule
/// out.
bool lacksLoraDropout(const Artifact &artifact, const LoraSettings &adapter);

/// On a mesh, every rank has one, with the same dataset and settings.
class Trainer {
public:
  /// Borrows `executor`, which was loaded for training, and `dataset`. Goes on from the step in
  /// `output` if that was opened to resume.
  static Result<Trainer> create(Executor &executor, const Dataset &dataset,
                                const TrainingSettings &settings, const LoraStart &start,
                                OutputFolder output);

  /// Borrows `dataset`, whose loss is then the held-out one.
  void evaluateOn(const Dataset &dataset) { order_.holdOut(dataset); }

  /// With every default filled in.
  const TrainingSettings &settings() const { return settings_; }
  const DataOrder &order() const { return order_; }
  /// A line that names the run's dropout and load-balancing loss, or nothing.
  std::string describeRegularizers() const;
  int64_t stepsDone() const { return step_; }

  /// A loss that is not finite is a failure, which leaves the last save as it was.
  Status run(TrainingClient &client, const Intervals &intervals);

private:
  Trainer(Executor &executor, DataOrder order, OutputFolder output)
      : executor_(executor), order_(std::move(order)), output_(std::move(output)) {}
  Status step(TrainingClient &client);
  Status evaluate(TrainingClient &client);
  Status save(TrainingClient &client);
  bool onAnyRank(bool condition) const;
  Status diverged(std::string_view what, double value) const;

  Executor &executor_;
  DataOrder order_;
  OutputFolder output_;
  TrainingSettings settings_;
  LoraSettings lora_;
  bool balances_ = false;
  RunIdentity identity_;
  std::unique_ptr<Stepper> stepper_;
  int64_t step_ = 0;
};

} // namespace llmc
