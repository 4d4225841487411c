// The decisions that a planner leaves open to measurement. docs/tuning.md has the whole story.
#pragma once

#include "kernels/abi/Routine.h"

namespace llmc {

/// One decision. Every value must give a correct plan, whatever the other decisions are.
struct Choice {
  std::string name;
  /// The rows whose speed it affects. With the name, `lastRow` identifies it within a problem.
  int64_t firstRow = 1, lastRow = kUnbounded;
  int64_t usual = 0;           ///< What an untuned compile takes.
  std::vector<int64_t> values; ///< Worth measuring; they need not include `usual`.

  bool allows(int64_t value) const {
    return value == usual || std::ranges::find(values, value) != values.end();
  }
};

/// Answers a planner: from a file of records in a compile, with a candidate in `llmc tune`.
class Chooser {
public:
  virtual ~Chooser() = default;
  virtual int64_t choose(const Choice &choice) = 0;
};

/// A planner lists its choices by asking them, so a later one may depend on an earlier answer.
struct Tuning {
  Chooser *chooser = nullptr; ///< Borrowed while the problem is planned.

  /// Always a value that `choice` allows, so no record can lead to a plan that was never offered.
  int64_t pick(const Choice &choice) const {
    const int64_t value = chooser ? chooser->choose(choice) : choice.usual;
    return choice.allows(value) ? value : choice.usual;
  }
};

} // namespace llmc
