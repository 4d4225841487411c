#include "compiler/Target/ProblemPlanner.h"

#include "kernels/cuda/plan/CudaCollective.h"
#include "kernels/tuning/Answers.h"

namespace llmc {

RoutinePlan ProblemPlanner::planTuned(const OpenProblem &problem, const Architecture &target) {
  const std::string text = textOf(problem);
  const auto record = std::ranges::find_if(records_, [&](const TuningRecord &each) {
    return each.architecture == target.name && each.problem == text &&
           each.kernels == kernelFingerprint();
  });
  AnsweredPlan planned = planWith(*target.kernelLibrary(), problem,
                                  record == records_.end() ? Answers() : record->answers);

  const int64_t maxRows = std::visit([](const auto &each) { return each.maxRows; }, problem);
  const auto isReached = [&](const Choice &choice) { return choice.firstRow <= maxRows; };
  if (target.name == artifact_.architecture && std::ranges::any_of(planned.asked, isReached)) {
    std::vector<TunableProblem> &listed = artifact_.tunableProblems;
    auto entry = std::ranges::find(listed, text, &TunableProblem::text);
    if (entry == listed.end())
      entry = listed.insert(entry, {.text = text});
    entry->maxRows = std::max(entry->maxRows, maxRows);
    entry->tuned |= planned.answered > 0;
  }
  return std::move(planned.plan);
}

RoutinePlan ProblemPlanner::plan(const KernelProblem &problem, std::span<const int64_t> buffers,
                                 const Architecture &target) {
  if (!target.isCuda())
    return {.routine = {.problem = writeProblem(problem),
                        .problemOperands = {buffers.begin(), buffers.end()}}};
  const auto collectives = [&](const CollectiveProblem &collective) {
    return planCudaCollective(collective, target.computeCapability);
  };
  const auto planOne = [&]<typename Problem>(const Problem &each) {
    if constexpr (std::is_convertible_v<Problem, OpenProblem>)
      return planTuned(each, target);
    return TargetLibraries{*target.kernelLibrary(), *target.trainingLibrary(), collectives}.plan(
        each);
  };
  RoutinePlan plan = std::visit(planOne, problem);
  renumberOperands(plan.routine, buffers);
  return plan;
}

} // namespace llmc
