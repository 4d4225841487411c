// An artifact states what the runtime's own kernels must compute, and not how they are called. So
// those kernels may change their arguments, scratch and methods from one release to the next.
#include "kernels/cpu/plan/CpuPlans.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/Checks.h"

namespace llmc {
namespace {

/// For each routine, the largest sizes at which any program runs it.
std::vector<SymbolValues> findLimits(const Artifact &artifact) {
  std::vector<SymbolValues> limits(artifact.routines.size());
  for (const Program &program : artifact.programs) {
    const StepSizes step = program.largestStep();
    for (const Command &command : program.commands)
      if (command.runsRoutine()) {
        SymbolValues &most = limits[command.routine];
        most = {std::max(most.rows, step.rows(command.rows)),
                std::max(most.sequences, step.sequences), artifact.maxSequenceLength};
      }
  }
  return limits;
}

Status planRoutine(Routine &routine, const SymbolValues &limits) {
  std::string fault;
  const std::optional<KernelProblem> problem = readProblem(routine.problem, limits, fault);
  if (!problem)
    return fail("{}; upgrade llmc or compile the model again", fault);
  Routine planned = planOnCpu(*problem);
  if (!renumberOperands(planned, routine.problemOperands))
    return fail("its problem needs more than {} operands", routine.problemOperands.size());
  routine.variants = std::move(planned.variants);
  routine.scratchBytes = planned.scratchBytes;
  routine.counterBytes = planned.counterBytes;
  return {};
}

} // namespace

Status planRoutines(Artifact &artifact) {
  if (artifact.target == Target::Cpu)
    artifact.samplingSettingsBytes = sizeof(SamplingSettings);
  LLMC_TRY(validateArtifact(artifact));
  const std::vector<SymbolValues> limits = findLimits(artifact);
  for (size_t index = 0; index < limits.size(); ++index)
    if (Routine &routine = artifact.routines[index]; !routine.problem.empty())
      LLMC_TRY(planRoutine(routine, limits[index]).within(fmt::format("routine {}", index)));
  LLMC_TRY(checkRoutines(artifact));
  return checkPrograms(artifact);
}

} // namespace llmc
