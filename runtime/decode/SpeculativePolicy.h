// Sampling that runs drafts behind its last token, and keeps those that it would have picked.
#pragma once

#include "runtime/decode/SamplingPolicy.h"

namespace llmc {

/// Each position is picked as it would be without drafts: with its own bans, penalties and mask,
/// and with noise that depends on the position alone. So no draft can change the answer.
class SpeculativePolicy final : public SamplingPolicy {
public:
  SpeculativePolicy(Request request, const Artifact &artifact);

  const Sequence &sequence() const { return sequences_.front(); }
  /// The tokens that its next run has to bring before any draft.
  int64_t tokensToRun() const;
  /// The most drafts that it would take. 0 until its answer has begun.
  int64_t roomForDrafts() const;
  /// How it picks the token after those that it has.
  SamplingSettings nextPick() const { return sampling(0, std::ssize(sequence().tokens)); }

  std::span<const TokenBias> nextBiases() const { return biases_.list(); }
  std::vector<int32_t> nextBans() const;
  /// Whether a rejected draft takes its whole run with it, as state that is per sequence does.
  bool rerunsDrafts() const { return rerunsDrafts_; }

  /// For its next run. It must have the results of all earlier ones.
  void propose(std::span<const int32_t> drafts);
  /// Makes the step after its next wait for the results, so that it can take drafts then.
  void awaitNextResults() { awaitsNext_ = true; }
  /// Those that wait for a step, or are in one.
  int64_t drafts() const { return std::ssize(drafts_); }
  bool isRunningDrafts() const { return isRunningDrafts_; }
  /// The most of a step's spare token sets that each takes.
  int64_t tokenSetsPerDraft() const;
  /// Takes back the run that has drafts, and wants it again without them.
  void withdraw(StateStore &store);
  DraftCounts counts() const { return counts_; }

  SpeculativePolicy *speculative() override { return this; }
  PositionRange wanted(int64_t sequence) const override;
  bool awaitsResults() const override;
  bool isReadyBy(std::chrono::steady_clock::time_point deadline) override;
  void ask(int64_t sequence, PositionRange positions, PickPlan &plan) override;
  void accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) override;

private:
  void removeDrafts();

  TokenSets sets_;
  bool rerunsDrafts_;
  std::vector<int32_t> drafts_;
  bool isRunningDrafts_ = false; ///< They are then among the sequence's tokens.
  bool awaitsNext_ = false, awaitsThis_ = false, hasWithdrawn_ = false;
  // What the filters of a run borrow: the sets before each draft, and the biases after it.
  std::vector<std::vector<uint32_t>> seenBefore_;
  std::vector<std::vector<TokenBias>> biasesAfter_;
  DraftCounts counts_;
};

} // namespace llmc
