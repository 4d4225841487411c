// Turns kernel problems into routines, with the choices that were measured for them.
#pragma once

#include "compiler/Target/Architecture.h"
#include "kernels/problems/KernelProblem.h"
#include "kernels/tuning/ProblemText.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

namespace llmc {

class ProblemPlanner {
public:
  /// Lists in `artifact` each problem of its architecture that leaves choices open. Both are
  /// borrowed.
  ProblemPlanner(const std::vector<TuningRecord> &records, Artifact &artifact)
      : records_(records), artifact_(artifact) {}

  /// `buffers` has the routine's buffer for each operand of the problem. CUDA kernels are compiled
  /// now. The CPU's are the runtime's own, so there the routine only states the problem.
  RoutinePlan plan(const KernelProblem &problem, std::span<const int64_t> buffers,
                   const Architecture &target);

private:
  RoutinePlan planTuned(const OpenProblem &problem, const Architecture &target);

  const std::vector<TuningRecord> &records_;
  Artifact &artifact_;
};

} // namespace llmc
