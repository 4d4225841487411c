// Settles a planner's choices by measuring, one after another.
#pragma once

#include "kernels/tuning/Answers.h"
#include "runtime/tune/CandidateCode.h"

#include <functional>

namespace llmc {

struct TunerOptions {
  double secondsEach = 0.05; ///< Of device time, for a candidate at one size.
  /// How much the copies of a weight take. More than any device's caches hold.
  int64_t streamedBytes = int64_t{256} << 20;
};

struct SettledChoice {
  Choice choice;
  int64_t lastMeasuredRow = 0;
  /// The usual value comes first. A time is the geometric mean over the sizes, in seconds, and is
  /// missing if the value's results were wrong.
  std::vector<std::pair<int64_t, std::optional<double>>> times;
  size_t winner = 0; ///< Into `times`.
};

class Tuner {
public:
  /// Both are borrowed.
  Tuner(Device &device, const KernelLibrary &library, int computeCapability, TunerOptions options)
      : device_(device), library_(library), options_(options), code_(device, computeCapability) {}

  /// Optional. Compiles most of the problems' candidates at once, which keeps all cores busy.
  void compileAhead(std::span<const OpenProblem> problems);

  /// `problem` has been through prepareForTrials(). Each choice is measured with the winners of
  /// those before it, and goes to `report`.
  Result<Answers> tune(const OpenProblem &problem,
                       const std::function<void(const SettledChoice &)> &report);

private:
  std::vector<CandidatePlan> candidatesFor(const Choice &choice, const OpenProblem &problem,
                                           Answers answers) const;
  Result<SettledChoice> settle(const Choice &choice, const OpenProblem &problem,
                               const Answers &answers);

  Device &device_;
  const KernelLibrary &library_;
  TunerOptions options_;
  CandidateCode code_;
};

/// The usual value stays unless another is clearly faster, so that noise changes no artifact.
size_t pickWinner(const SettledChoice &measured);

} // namespace llmc
