// Scores prompts: their tokens fill step after step, in order, and a long one spans several.
#pragma once

#include "runtime/decode/Request.h"
#include "runtime/executor/NonFinite.h"
#include "runtime/state/PagePool.h"
#include "runtime/step/StepQueue.h"

#include <deque>

namespace llmc {

class ScoringLoop {
public:
  ScoringLoop(Executor &executor, StepQueue &queue, ScoringClient &client);

  Status run();

private:
  /// A request that has been pulled and not yet answered.
  struct OpenRequest {
    Status refusal;
    std::vector<int32_t> tokens;
    int64_t length = 0; ///< The positions to run: all but the last, and none if refused.
    int64_t queued = 0;
    PageList pages; ///< Kept until its results are in, which may need explaining.
    std::vector<float> logprobs;
  };

  struct Replica {
    StepBuilder &builder;
    PagePool pool;
    /// Its requests that lack results. Only the last may have tokens left to queue.
    std::deque<OpenRequest *> requests;
  };

  bool pull(Replica &replica);
  /// False if the replica's step can take no more.
  bool extend(Replica &replica);
  void fillSteps();
  Status collect();
  void finish(OpenRequest &request, Replica &replica);
  void deliver();

  const Artifact &artifact_;
  StepQueue &queue_;
  ScoringClient &client_;
  NonFiniteFinder nonFinite_;
  std::vector<Replica> replicas_;

  std::deque<OpenRequest> open_; ///< In input order.
  bool inputEnded_ = false;
};

} // namespace llmc
