#include "runtime/decode/SamplingPolicy.h"

#include "runtime/decode/TokenBans.h"

namespace llmc {

SamplingPolicy::SamplingPolicy(Request request, const Artifact &artifact)
    : Generation(request, artifact), asked_(settings_.promptLogprobs ? 0 : promptLength() - 1),
      accepted_(asked_), biases_(settings_),
      awaitsResults_(bansFollowPicks(settings_) || settings_.penalizesAnswer() || request.grammar) {
  if (request.grammar)
    matcher_.emplace(std::move(request.grammar), settings_.eosTokens);
}

PositionRange SamplingPolicy::wanted(int64_t /*sequence*/) const {
  return {asked_, std::min(std::max(asked_ + 1, promptLength()), footprint_.length)};
}

bool SamplingPolicy::isReadyBy(std::chrono::steady_clock::time_point deadline) {
  return !matcher_ || matcher_->isReadyBy(deadline);
}

PickFilter SamplingPolicy::filterAfter(int64_t drafts) const {
  PickFilter filter{.biases = biases_.list()};
  listBans(0, asked_, filter.bans);
  if (matcher_ && !matcher_->isOver(drafts))
    filter.allowed = matcher_->allowed(drafts);
  return filter;
}

void SamplingPolicy::ask(int64_t sequence, PositionRange positions, PickPlan &plan) {
  for (; asked_ < positions.end; ++asked_) {
    SamplingSettings &pick = plan.picks.emplace_back(sampling(sequence, asked_ + 1));
    if (asked_ + 1 < promptLength())
      pick.forcedToken = 1 + sequences_[sequence].tokens[asked_ + 1];
  }
  if (asked_ >= promptLength())
    plan.last = filterAfter(0);
}

void SamplingPolicy::accept(int64_t sequence, std::span<const Pick> picks, StateStore & /*store*/) {
  for (const Pick &pick : picks) {
    const bool isNew = ++accepted_ >= promptLength();
    // Where an end token would be forced, the pick is dropped: a request may have none.
    if (isNew && matcher_ && matcher_->isOver())
      return finish(FinishReason::Stop);
    if (settings_.reportsLogprobs())
      report(pick, isNew ? biases_.of(pick.token) : 0);
    if (isNew)
      extend(sequences_[sequence], pick.token);
    if (reason_)
      return;
  }
  if (accepted_ == footprint_.length)
    finish(FinishReason::Length);
}

Status SamplingPolicy::explainNoPick(int64_t sequence) const {
  std::vector<int32_t> bans;
  listBans(sequence, accepted_ + 1, bans);
  if (matcher_ && !matcher_->allowsAnyBut(bans))
    return fail("no token that the request's settings allow goes on in its format, after the "
                "first {} of its answer",
                accepted_ + 1 - promptLength());
  return Generation::explainNoPick(sequence);
}

void SamplingPolicy::report(const Pick &pick, float bias) {
  float logprob = pick.logprob - bias;
  for (const Candidate &other : pick.candidates.subspan(1, settings_.topLogprobs)) {
    output_.alternatives.push_back({other.token, other.score});
    // Clients compare the two for equality, and undoing a penalty or a bias rounds.
    logprob = other.token == pick.token ? other.score : logprob;
  }
  output_.logprobs.push_back(logprob);
}

void SamplingPolicy::extend(Sequence &sequence, int32_t token) {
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

} // namespace llmc
