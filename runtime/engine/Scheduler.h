// Decides which jobs hold batch slots and pages, and which of their tokens run in the next step.
#pragma once

#include "runtime/decode/Job.h"
#include "runtime/step/StepBuilder.h"

namespace llmc {

/// A row whose result a job is waiting for.
struct Pick {
  int64_t row = 0;
  int64_t place = 0, sequence = 0;
};

struct PlannedStep {
  StepReport report;
  std::vector<Pick> picks;
  /// The step after this one cannot be planned without its results.
  bool awaitsPicks = false;
};

/// For one replica. Earlier jobs come first. One that lacks pages evicts the latest, which is later
/// computed again from its tokens. So the earliest job always advances, and every job finishes.
class Scheduler {
public:
  Scheduler(const Executor &executor, StepBuilder &builder);

  PagePool &pool() { return pool_; }

  /// Adds the next step's rows to the builder. `pull` gives one more job, or null for none right
  /// now; it is called only while the step has room and no job waits. Jobs are borrowed until
  /// `remove`.
  PlannedStep plan(const std::function<Job *()> &pull);
  /// Takes back all that the job holds, if anything.
  void remove(const Job &job);

private:
  struct Member {
    Job *job = nullptr;
    std::vector<int32_t> batchSlots; ///< One for each sequence it may have; none while it waits.
  };

  int64_t room() const;
  bool admit(Member &member);
  void unseat(Member &member);
  /// Evicts jobs after member `index` until `pages` are available, and says whether they are.
  bool makeAvailable(int64_t pages, size_t index);
  /// False if room or pages ran out before sequence `beam` of member `index` reached its end.
  bool schedule(size_t index, int64_t beam, PlannedStep &step);

  StepBuilder &builder_;
  PagePool pool_;
  std::vector<int32_t> freeBatchSlots_;
  std::vector<int32_t> bans_;   ///< Of the row being added.
  std::vector<Member> members_; ///< In input order. The seated ones come first.
};

} // namespace llmc
