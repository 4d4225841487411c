// The one loop behind every decode policy: plan a step, queue it, read the one before.
#pragma once

#include "runtime/engine/DraftPlanner.h"
#include "runtime/executor/NonFinite.h"
#include "runtime/step/StepQueue.h"

#include <unordered_map>

namespace llmc {

/// On rank 0, for one thread at a time. Engine is what several may use.
class StepLoop {
public:
  /// Borrows the first two.
  StepLoop(Executor &executor, StepQueue &queue, Speculation speculation = {});

  bool speculates() const { return drafts_.has_value(); }
  StepCosts &costs() { return costs_; }
  const StepCosts &costs() const { return costs_; }
  /// Whether the last call of `step` found no work. No step is in flight then.
  bool isIdle() const { return isIdle_; }

  /// Refuses what could not run even alone. Reads nothing that changes.
  Status checkFits(const Footprint &request) const;

  void add(RequestId id, std::unique_ptr<DecodePolicy> policy);
  /// Does nothing if the request has ended.
  void cancel(RequestId id);
  /// Queues a step if there is work. It leaves that one running if the device works beside the host
  /// and the next can be planned without it. With stages, it leaves one running on each but the
  /// first. After a failure it must not be called again.
  Status step(const StepObserver &observe);
  /// Waits for the step that was left running, if any.
  Status drain() { return queue_.inFlight() > 0 ? collect({}) : Status(); }
  std::vector<Event> takeEvents() { return std::exchange(events_, {}); }

  /// How many of `tokens` the first replica has as a prefix.
  int64_t matchLength(PrefixScope scope, std::span<const int32_t> tokens);
  EngineLoad load() const;

private:
  struct Replica {
    Replica(const Executor &executor, StepBuilder &builder) : scheduler(executor, builder) {}

    Scheduler scheduler;
    std::deque<RequestId> dealt; ///< Not yet taken by the scheduler.
    int64_t load = 0;            ///< The batch slots that its unfinished jobs need.
    std::deque<PlannedStep> inFlight;
  };

  Status draft();
  /// How many steps may stay in flight, now that one has been queued or none could be.
  int64_t stepsToLeave(bool hasWork) const;
  /// Plans each replica's step. False if none has work of that phase.
  bool plan(Phase phase);
  /// The first that has not been cancelled, or null.
  Job *popJob(std::deque<RequestId> &ids);
  Job *pullFor(size_t replica);
  Status collect(const StepObserver &observe);
  void accept(const AwaitedRun &run, const StepResults &results, StepReport &report);
  Status explainNotFinite(Job &job, int64_t sequence, int64_t position);
  void restartWithoutPrefixes(Job &job);
  void end(Job &job, const Result<FinishReason> &reason);

  StepQueue &queue_;
  int64_t batchSlots_; ///< Of a replica.
  NonFiniteFinder nonFinite_;
  StepCosts costs_;
  Stopwatch sinceCollecting_;
  bool isIdle_ = true;
  std::optional<DraftPlanner> drafts_; ///< It outlives the jobs' drafters.
  std::deque<Replica> replicas_;
  std::unordered_map<RequestId, Job> jobs_;
  std::deque<RequestId> waiting_; ///< Not yet dealt to a replica.
  int64_t scoringJobs_ = 0;
  Phase lastPhase_ = Phase::Score;
  std::vector<Pick> picks_; ///< Of the run being accepted.
  std::vector<Event> events_;
};

} // namespace llmc
