// What the engine tells of requests and of steps.
#pragma once

#include "runtime/decode/Request.h"

#include <functional>

namespace llmc {

using RequestId = int64_t;

struct Event {
  RequestId id = 0;
  Output output; ///< What is new since the request's last event.
  /// Each request's last event has this, and no other does. A failure has a kind.
  std::optional<Result<Ending>> end;
};

/// What one step did on all replicas, without its padding.
struct StepReport {
  Phase phase = Phase::Decode; ///< Unless some replica ran another program.
  int64_t tokens = 0, sequences = 0;
  int64_t promptTokens = 0;      ///< Those of `tokens` that belong to prompts.
  int64_t attendedPositions = 0; ///< The sum of the sequences' lengths after the step.
  int64_t endedRequests = 0;
  DraftCounts drafts; ///< They are among `tokens`.
};

/// How full the engine is, on all replicas.
struct EngineLoad {
  int64_t runningRequests = 0;
  int64_t pagesInUse = 0, pages = 0; ///< Those that only hold prefixes are not in use.
  int64_t evictions = 0;             ///< So far.
};

/// Hears of a step as soon as the device has finished it.
using StepObserver = std::function<void(const StepReport &)>;

} // namespace llmc
