// How long a step of so many tokens takes on this device, as measured while serving.
#pragma once

#include <cstdint>
#include <map>

namespace llmc {

/// Longer contexts and a busy machine slow steps of all widths alike. So it keeps the widths' costs
/// relative to each other, and one pace for them all.
class StepCosts {
public:
  void record(int64_t tokens, double seconds);
  void recordPrompts(int64_t tokens, double seconds);
  /// Counts a step that is not recorded. Old costs are forgotten, so that they get measured again.
  void age();

  /// In seconds. A width above all that are known gets a hopeful guess, and one below them gets 0.
  double estimate(int64_t tokens) const;
  /// 0 if no prompt has run.
  double secondsPerPromptToken() const {
    return promptTokens_ > 0 ? promptSeconds_ / promptTokens_ : 0;
  }

private:
  struct Width {
    double cost = 0;
    int64_t samples = 0, lastStep = 0;
  };

  std::map<int64_t, Width> known_, seenOnce_; ///< By tokens.
  double pace_ = 1;
  double promptTokens_ = 0, promptSeconds_ = 0; ///< Sums that fade.
  int64_t steps_ = 0, lastTokens_ = 0;
};

} // namespace llmc
