// Runs one program at any size, binding and preparing it the first time that a size needs it.
#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/executor/ModelMemory.h"

#include <map>
#include <set>

namespace llmc {

class ProgramRunner {
public:
  /// Buckets multiply into thousands and each CUDA graph holds memory, so past this many for each
  /// pass that is under way, the one that has waited longest is dropped.
  static constexpr size_t kMaxPreparedSteps = 256;

  /// Borrows all of these.
  ProgramRunner(const Artifact &artifact, const Program &program, const ModelMemory &memory,
                Device &device);

  StepSizes paddedSizes(const StepSizes &live) const;
  Status run(const StepSizes &padded, PassState state);
  /// Runs the commands one at a time, and gives the seconds from each one's launch to its end.
  Result<std::vector<double>> runTimed(const StepSizes &padded, PassState state);

private:
  struct PreparedStep {
    std::vector<BoundCommand> commands;
    std::vector<RowKind> rowKinds; ///< For each of `commands`.
    std::unique_ptr<Executable> executable;
    StepSizes sizes; ///< That `commands` hold now.
    int64_t pass = 0;
    uint64_t lastRun = 0;
  };

  Status checkSizes(const StepSizes &padded) const;
  /// The sum of the sizes that depend on the context, over one launch of each kind in the step.
  int64_t contextDependentSum(const StepSizes &sizes) const;
  /// Sizes that can share one PreparedStep have equal keys.
  StepSizes keyFor(const StepSizes &sizes) const;
  Status bind(const Command &command, PreparedStep &step) const;
  Result<PreparedStep> prepare(const StepSizes &sizes, PassState state) const;
  Result<PreparedStep> prepareAlone(const Command &command, const StepSizes &sizes,
                                    int64_t pass) const;
  Status makeRoom();

  const Artifact &artifact_;
  const Program &program_;
  const ModelMemory &memory_;
  Device &device_;
  /// The ascending counts past which some dispatch changes its variant.
  std::vector<int64_t> tokenSwitches_, sequenceSwitches_, pickSwitches_;
  /// The routines that mention the context, with the rows that they run on.
  std::set<std::pair<int32_t, RowKind>> contextUsers_;
  bool conditional_; ///< Whether any command depends on the PassState.
  std::map<std::pair<StepSizes, PassState>, PreparedStep> steps_;
  std::vector<PreparedStep> timed_; ///< For each command, at the latest timed step's sizes.
  uint64_t runs_ = 0;
};

} // namespace llmc
