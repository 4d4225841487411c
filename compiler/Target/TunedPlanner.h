// Plans problems with the choices that were measured for them.
#pragma once

#include "compiler/Target/Architecture.h"
#include "kernels/problems/ProblemText.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

namespace llmc {

class TunedPlanner {
public:
  /// Lists in `artifact` each problem of its architecture that leaves choices open. Both are
  /// borrowed.
  TunedPlanner(const std::vector<TuningRecord> &records, Artifact &artifact)
      : records_(records), artifact_(artifact) {}

  RoutinePlan plan(const OpenProblem &problem, const Architecture &target);

private:
  const std::vector<TuningRecord> &records_;
  Artifact &artifact_;
};

} // namespace llmc
