// The one loop behind greedy search, sampling and beams: plan a step, queue it, read the one
// before.
#pragma once

#include "runtime/engine/Scheduler.h"
#include "runtime/executor/NonFinite.h"
#include "runtime/step/StepQueue.h"

#include <deque>

namespace llmc {

class GenerationLoop {
public:
  GenerationLoop(Executor &executor, StepQueue &queue, GenerationClient &client,
                 const Tokenizer *tokenizer);

  Status run();

private:
  /// A request that has been pulled and not yet answered. It has exactly one of these.
  struct OpenRequest {
    std::unique_ptr<Job> job;
    std::optional<Result<Completion>> answer;
  };

  /// A job stays on the replica that it is dealt to.
  struct Replica {
    Scheduler scheduler;
    std::deque<Job *> dealt; ///< Not yet taken by the scheduler.
    int64_t load = 0;        ///< The batch slots that its unfinished jobs need.
    std::deque<PlannedStep> inFlight;
  };

  /// Plans each replica's next step, and says whether the one after can be planned without it.
  bool plan();
  Job *pull();
  Job *pullFor(Replica &replica);
  Status collect();
  /// Says whether the pick ends its request.
  bool accept(const Pick &pick, const StepResults &results, Replica &replica);
  Status explainNoPick(const Job &job, int64_t sequence, const Replica &replica);
  void deliver();
  void stream(std::span<const int32_t> tokens, std::string_view text);

  const Artifact &artifact_;
  StepQueue &queue_;
  GenerationClient &client_;
  const Tokenizer *tokenizer_;
  NonFiniteFinder nonFinite_;
  std::vector<Replica> replicas_;

  std::deque<OpenRequest> open_; ///< In input order, from place `answered_`.
  int64_t answered_ = 0;
  bool inputEnded_ = false;
  size_t streamedTokens_ = 0, streamedBytes_ = 0; ///< Of the first open request.
};

} // namespace llmc
