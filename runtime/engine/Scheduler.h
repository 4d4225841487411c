// Decides which requests hold batch slots and state, and which of their tokens run in the next
// step.
#pragma once

#include "runtime/base/Stopwatch.h"
#include "runtime/engine/Drafter.h"
#include "runtime/engine/Event.h"

namespace llmc {

/// One request while it is being answered.
struct Job {
  RequestId id = 0;
  std::unique_ptr<DecodePolicy> policy;
  std::vector<int32_t> batchSlots; ///< One for each sequence it may have; none while it waits.
  int64_t runsInFlight = 0;        ///< Those whose results it will be given.
  int64_t runsToDrop = 0;          ///< The first of those, if it has started again since.
  std::optional<int64_t> cachedTokens;
  bool tookPrefix = false, distrustsPrefixes = false;
  std::optional<size_t> replica;    ///< It stays on the one that it is dealt to.
  std::unique_ptr<Drafter> drafter; ///< From its first chance of drafts on.
};

/// Some positions of a sequence, whose results a job is waiting for.
struct AwaitedRun {
  RequestId id = 0;
  int64_t sequence = 0;
  PositionRange positions;
  ResultPlace place;
};

struct PlannedStep {
  std::vector<AwaitedRun> runs;
  StepReport report;
  bool awaitsResults = false; ///< The step after this one cannot be planned without its results.
  Stopwatch age;
};

/// For one replica. Earlier jobs come first. One that lacks pages evicts the latest, which later
/// starts again from whatever prefix is left. So in a step of its phase the earliest job always
/// advances, and every job finishes.
class Scheduler {
public:
  Scheduler(const Executor &executor, StepBuilder &builder);

  StateStore &store() { return store_; }
  const StateStore &store() const { return store_; }

  /// Adds to the builder the runs of jobs of that phase, for `step`. `pull` gives one more job, or
  /// null for none right now; it is called only while the step has room and no job waits. Jobs are
  /// borrowed until `remove`. No job joins a step that has `sequences` already.
  void plan(Phase phase, int64_t sequences, const std::function<Job *()> &pull, PlannedStep &step);
  /// Whether the job must be left alone until its results come. Only the last stage knows a pick,
  /// so the first cannot feed it forward.
  bool isAway(const Job &job) const {
    return hasStages_ && job.runsInFlight > 0 && job.policy->phase() != Phase::Score;
  }
  /// Takes back all that the job holds, if anything.
  void remove(Job &job);

  std::span<Job *const> members() const { return members_; }
  int64_t runningJobs() const;
  int64_t evictions() const { return evictions_; }

  /// The tokens of a job's first sequence whose state it could take from a prefix.
  static std::span<const int32_t> reusableTokens(DecodePolicy &policy);

private:
  bool admit(Job &job);
  void freeBatchSlots(Job &job);
  void evict(Job &job);
  /// False if no later job may join this step.
  bool scheduleJob(size_t index, PlannedStep &step);
  /// Where a run that would go up to `end` must stop for its drafts to fit, which evict nobody.
  int64_t fitDrafts(const SpeculativePolicy &policy, int64_t end) const;
  bool scheduleRun(size_t index, int64_t number, PositionRange wanted, PlannedStep &step);

  StepBuilder &builder_;
  StateStore store_;
  bool hasStages_;
  std::vector<int32_t> freeBatchSlots_;
  std::vector<Job *> members_; ///< In the order of arrival. Those with batch slots come first.
  int64_t evictions_ = 0;
  /// Of the step being planned. A policy that is not ready by then sits it out.
  std::chrono::steady_clock::time_point deadline_;
};

} // namespace llmc
