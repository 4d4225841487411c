#include "runtime/tune/Tuner.h"

#include "runtime/tune/Race.h"

#include <cmath>

namespace llmc {
namespace {

constexpr double kLeastGain = 1.03;

/// The usual one first, and each once.
std::vector<int64_t> valuesOf(const Choice &choice) {
  std::vector<int64_t> values = {choice.usual};
  for (const int64_t value : choice.values)
    if (std::ranges::find(values, value) == values.end())
      values.push_back(value);
  return values;
}

} // namespace

size_t pickWinner(const SettledChoice &measured) {
  size_t winner = 0;
  double toBeat = measured.times[0].second.value_or(0) / kLeastGain;
  for (size_t index = 1; index < measured.times.size(); ++index)
    if (const auto seconds = measured.times[index].second; seconds && *seconds < toBeat) {
      winner = index;
      toBeat = *seconds;
    }
  return winner;
}

std::vector<CandidatePlan> Tuner::candidatesFor(const Choice &choice, const OpenProblem &problem,
                                                Answers answers) const {
  std::vector<CandidatePlan> candidates;
  for (const int64_t value : valuesOf(choice)) {
    answers[keyOf(choice)] = value;
    candidates.push_back({planWith(library_, problem, answers).plan, sizesFor(choice, problem)});
  }
  return candidates;
}

void Tuner::compileAhead(std::span<const OpenProblem> problems) {
  std::vector<CandidatePlan> all;
  for (const OpenProblem &problem : problems)
    for (const Choice &choice : planWith(library_, problem, {}).asked)
      std::ranges::move(candidatesFor(choice, problem, {}), std::back_inserter(all));
  code_.compile(all);
}

Result<SettledChoice> Tuner::settle(const Choice &choice, const OpenProblem &problem,
                                    const Answers &answers) {
  const std::vector<TrialSize> sizes = sizesFor(choice, problem);
  SettledChoice settled{.choice = choice, .lastMeasuredRow = sizes.back().values.rows};
  for (const int64_t value : valuesOf(choice))
    settled.times.emplace_back(value, 1.0);

  LLMC_ASSIGN(const auto routines, code_.load(candidatesFor(choice, problem, answers)));
  for (const TrialSize &size : sizes) {
    DeviceArrays arrays(device_);
    LLMC_ASSIGN(const Trial trial,
                makeTrial(problem, size, library_, options_.streamedBytes, arrays));
    LLMC_ASSIGN(const auto seconds, race(device_, routines, trial, options_.secondsEach));
    for (size_t index = 0; index < routines.size(); ++index)
      if (std::optional<double> &mean = settled.times[index].second; mean && seconds[index])
        *mean *= std::pow(*seconds[index], 1 / static_cast<double>(sizes.size()));
      else
        mean.reset();
  }
  settled.winner = pickWinner(settled);
  return settled;
}

Result<Answers> Tuner::tune(const OpenProblem &problem,
                            const std::function<void(const SettledChoice &)> &report) {
  Answers answers;
  const auto isOpen = [&](const Choice &choice) {
    return !answers.contains(keyOf(choice)) && !sizesFor(choice, problem).empty();
  };
  // An answer may change what the planner asks next.
  while (true) {
    const std::vector<Choice> asked = planWith(library_, problem, answers).asked;
    const auto choice = std::ranges::find_if(asked, isOpen);
    if (choice == asked.end())
      return answers;
    LLMC_ASSIGN(const SettledChoice settled,
                settle(*choice, problem, answers).within(choice->name));
    answers[keyOf(*choice)] = settled.times[settled.winner].first;
    report(settled);
  }
}

} // namespace llmc
