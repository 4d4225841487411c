// One sequence that grows by one pick a step. The device feeds each pick forward itself, so the
// next step can be queued before the host has seen it.
#include "runtime/decode/Generation.h"
#include "runtime/decode/LogitBiases.h"
#include "runtime/decode/Policies.h"
#include "runtime/decode/TokenBans.h"
#include "runtime/grammar/Grammar.h"

namespace llmc {
namespace {

/// The pick after position p is token p + 1. To report the log-probabilities of a prompt, it starts
/// from position 0, and forces each pick that the prompt has made.
class SamplingPolicy final : public Generation {
public:
  SamplingPolicy(Request request, const Artifact &artifact, std::shared_ptr<const Grammar> grammar)
      : Generation(std::move(request), artifact),
        asked_(settings_.promptLogprobs ? 0 : promptLength() - 1), accepted_(asked_),
        biases_(settings_),
        awaitsResults_(bansFollowPicks(settings_) || settings_.penalizesAnswer() || grammar) {
    if (grammar)
      matcher_.emplace(std::move(grammar), settings_.eosTokens);
  }

  PositionRange wanted(int64_t /*sequence*/) const override {
    return {asked_, std::min(std::max(asked_ + 1, promptLength()), footprint_.length)};
  }
  bool needsSteps() const override { return asked_ < footprint_.length; }
  bool awaitsResults() const override { return awaitsResults_; }

  bool isReadyBy(std::chrono::steady_clock::time_point deadline) override {
    return !matcher_ || matcher_->isReadyBy(deadline);
  }

  void ask(int64_t sequence, PositionRange positions, PickPlan &plan) override {
    for (; asked_ < positions.end; ++asked_) {
      SamplingSettings &pick = plan.picks.emplace_back(sampling(sequence, asked_ + 1));
      if (asked_ + 1 < promptLength())
        pick.forcedToken = 1 + sequences_[sequence].tokens[asked_ + 1];
    }
    if (asked_ < promptLength())
      return;
    listBans(sequence, asked_, plan.bans);
    plan.biases = biases_.list();
    if (matcher_ && !matcher_->isOver())
      plan.allowed = matcher_->allowed();
  }

  void accept(int64_t sequence, std::span<const Pick> picks, StateStore & /*store*/) override {
    for (const Pick &pick : picks) {
      const bool isNew = ++accepted_ >= promptLength();
      // Where an end token would be forced, the pick is dropped: a request may have none.
      if (isNew && matcher_ && matcher_->isOver())
        return finish(FinishReason::Stop);
      if (settings_.reportsLogprobs())
        report(pick, isNew ? biases_.of(pick.token) : 0);
      if (isNew)
        extend(sequences_[sequence], pick.token);
    }
    if (!reason_ && accepted_ == footprint_.length)
      finish(FinishReason::Length);
  }

  void askAgain() override { asked_ = accepted_; }

  Status explainNoPick(int64_t sequence) const override {
    std::vector<int32_t> bans;
    listBans(sequence, accepted_ + 1, bans);
    if (matcher_ && !matcher_->allowsAnyBut(bans))
      return fail("no token that the request's settings allow goes on in its format, after the "
                  "first {} of its answer",
                  accepted_ + 1 - promptLength());
    return Generation::explainNoPick(sequence);
  }

private:
  void report(const Pick &pick, float bias) {
    float logprob = pick.logprob - bias;
    for (const Candidate &other : pick.candidates.subspan(1, settings_.topLogprobs)) {
      output_.alternatives.push_back({other.token, other.score});
      // Clients compare the two for equality, and undoing a penalty or a bias rounds.
      logprob = other.token == pick.token ? other.score : logprob;
    }
    output_.logprobs.push_back(logprob);
  }

  void extend(Sequence &sequence, int32_t token) {
    sequence.append(token);
    biases_.count(token);
    const bool goesOn = emit(token);
    if (isEos(token))
      finish(FinishReason::Eos);
    else if (!goesOn)
      finish(FinishReason::Stop);
    else if (matcher_)
      matcher_->advance(token);
  }

  int64_t asked_, accepted_; ///< The next position of each kind.
  LogitBiases biases_;
  std::optional<GrammarMatcher> matcher_;
  bool awaitsResults_;
};

} // namespace

std::unique_ptr<DecodePolicy> makeSamplingPolicy(Request request, const Artifact &artifact) {
  std::shared_ptr<const Grammar> grammar = std::move(request.grammar);
  return std::make_unique<SamplingPolicy>(std::move(request), artifact, std::move(grammar));
}

} // namespace llmc
