// Decides how many drafts each request brings to the next step, and gets them.
#pragma once

#include "runtime/engine/Scheduler.h"
#include "runtime/engine/StepCosts.h"

namespace llmc {

/// Takes the likeliest drafts of all, as many as give the most expected tokens in a second.
class DraftPlanner {
public:
  /// Borrows the last two.
  DraftPlanner(Speculation speculation, const Artifact &artifact, const StepCosts &costs);

  /// Starts the drafts of one replica's jobs.
  void start(std::span<Job *const> jobs);
  /// Hands all that were started to their policies.
  Status finish();

private:
  struct Offer {
    double chance = 0;
    Job *job = nullptr;
    int64_t depth = 0; ///< 1 for a job's first draft.
  };

  /// What its drafter must read first, spread over the tokens that are likely still to come.
  double catchUpSecondsPerToken(const Job &job) const;
  /// How many of the `offers`, which come by falling chance, to add to a step of `plain` sizes.
  size_t countThatPays(std::span<const Offer> offers, const StepSizes &plain) const;

  Speculation speculation_;
  const StepCosts &costs_;
  StepSizes most_;
  int64_t parameters_;
  std::vector<Job *> started_;
};

} // namespace llmc
