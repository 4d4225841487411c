// One sequence that grows by one pick a step. The device feeds each pick forward itself, so the
// next step can be queued before the host has seen it.
#pragma once

#include "runtime/decode/Generation.h"
#include "runtime/decode/LogitBiases.h"
#include "runtime/grammar/Grammar.h"

namespace llmc {

/// The pick after position p is token p + 1. To report the log-probabilities of a prompt, it starts
/// from position 0, and forces each pick that the prompt has made.
class SamplingPolicy : public Generation {
public:
  SamplingPolicy(Request request, const Artifact &artifact);

  PositionRange wanted(int64_t sequence) const override;
  bool needsSteps() const override { return asked_ < footprint_.length; }
  bool awaitsResults() const override { return awaitsResults_; }
  bool isReadyBy(std::chrono::steady_clock::time_point deadline) override;
  void ask(int64_t sequence, PositionRange positions, PickPlan &plan) override;
  void accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) override;
  void askAgain() override { asked_ = accepted_; }
  Status explainNoPick(int64_t sequence) const override;

protected:
  /// Of the pick after the position that was asked for last, when so many drafts have led there.
  PickFilter filterAfter(int64_t drafts) const;

  int64_t asked_, accepted_; ///< The next position of each kind.
  LogitBiases biases_;
  std::optional<GrammarMatcher> matcher_;

private:
  void report(const Pick &pick, float bias);
  void extend(Sequence &sequence, int32_t token);

  bool awaitsResults_;
};

} // namespace llmc
