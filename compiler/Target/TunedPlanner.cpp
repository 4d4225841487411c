#include "compiler/Target/TunedPlanner.h"

#include "kernels/tuning/Answers.h"

namespace llmc {

RoutinePlan TunedPlanner::plan(const OpenProblem &problem, const Architecture &target) {
  const std::string text = textOf(problem);
  const auto record = std::ranges::find_if(records_, [&](const TuningRecord &each) {
    return each.architecture == target.name && each.problem == text &&
           each.kernels == kernelFingerprint(target.isCuda());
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

} // namespace llmc
