// A request as the draft model sees it.
#pragma once

#include "runtime/decode/SpeculativePolicy.h"

namespace llmc {

/// In each round it catches up with the request and runs some picks ahead. Those stay uncommitted
/// until the next round shows which were right. Between rounds it wants nothing.
class DraftingPolicy final : public DecodePolicy {
public:
  static std::unique_ptr<DraftingPolicy> open(const SpeculativePolicy &request,
                                              const Artifact &artifact);

  /// How many of the request's tokens it has run.
  int64_t tokensRun() const { return std::min(sequences_.front().state.length, known_); }
  /// A step must be planned next.
  void startRound(const SpeculativePolicy &request, int64_t count);
  /// The drafts that it got to. No step may be in flight.
  std::span<const int32_t> endRound();

  PositionRange wanted(int64_t sequence) const override;
  bool needsSteps() const override { return true; }
  void settle(StateStore &store) override;
  void ask(int64_t sequence, PositionRange positions, PickPlan &plan) override;
  void accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) override;
  void askAgain() override { asked_ = std::ssize(sequences_.front().tokens) - 1; }

private:
  DraftingPolicy(Request &request, const Artifact &artifact)
      : DecodePolicy(request), vocabulary_(artifact.vocabulary),
        mostBiases_(artifact.biasesPerBatchSlot()) {}

  /// The draft model reads 0 for an id that it lacks.
  void append(int32_t token) { sequences_.front().append(token < vocabulary_ ? token : 0); }

  int64_t vocabulary_, mostBiases_;
  int64_t known_ = 0; ///< The sequence's tokens that are the request's. The rest are drafts.
  std::optional<int64_t> validLength_; ///< Of the state, if a round has just cut it.
  int64_t asked_ = 0, end_ = 0;        ///< The positions that this round has yet to pick after.
  // As the request picks its next token. The biases serve the whole round.
  SamplingSettings firstPick_{};
  std::vector<int32_t> firstBans_;
  std::vector<TokenBias> biases_;
};

} // namespace llmc
