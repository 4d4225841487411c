// Plans a problem with given answers to its planner's choices.
#pragma once

#include "kernels/tuning/ProblemText.h"

#include <map>

namespace llmc {

/// A choice's name and last row.
using ChoiceKey = std::pair<std::string, int64_t>;
using Answers = std::map<ChoiceKey, int64_t>;

inline ChoiceKey keyOf(const Choice &choice) { return {choice.name, choice.lastRow}; }

struct AnsweredPlan {
  RoutinePlan plan;
  std::vector<Choice> asked; ///< In order. Those that leave nothing to choose are not listed.
  int64_t answered = 0;      ///< How many of them had an answer that they allow.
};

/// A choice with no answer, or with one that it does not allow, takes its usual value.
AnsweredPlan planWith(const KernelLibrary &library, OpenProblem problem, const Answers &answers);

} // namespace llmc
