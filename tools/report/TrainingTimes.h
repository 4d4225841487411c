// Times train steps and their parts, on random tokens.
#pragma once

#include "runtime/executor/Executor.h"

namespace llmc {

struct TrainingWorkload {
  int64_t batch = 1, length = 1;
};

/// Times are medians after a warm-up, in seconds.
struct TrainingTimes {
  int64_t steps = 0;
  int64_t tokens = 0; ///< Of one step.
  double modelFlops = 0;
  double step = 0;
  double forwardAndBackward = 0;       ///< Of a step that has no update to finish.
  double forward = 0;                  ///< Of a pass that keeps nothing for a backward one.
  double updateAlone = 0;              ///< With nothing to hide it.
  Traffic trafficBefore, trafficAfter; ///< Around the `steps` that were timed.
};

Result<TrainingTimes> timeTraining(Executor &executor, const TrainingWorkload &workload);

/// Runs the same whole steps, and nothing else.
Status runTrainingSteps(Executor &executor, const TrainingWorkload &workload);

} // namespace llmc
