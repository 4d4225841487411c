#include "runtime/drafts/DraftingPolicy.h"

namespace llmc {

std::unique_ptr<DraftingPolicy> DraftingPolicy::open(const SpeculativePolicy &request,
                                                     const Artifact &artifact) {
  Request empty;
  std::unique_ptr<DraftingPolicy> policy(new DraftingPolicy(empty, artifact));
  const int64_t length = std::min(request.footprint().length, artifact.maxSequenceLength);
  policy->footprint_ = {std::min(request.footprint().promptLength, length), length};
  policy->reusesPrefix_ = request.reusesPrefix();
  policy->scope_ = {.salt = request.scope().salt};
  return policy;
}

void DraftingPolicy::startRound(const SpeculativePolicy &request, int64_t count) {
  Sequence &own = sequences_.front();
  const std::span tokens = request.sequence().tokens;
  const int64_t length = std::ssize(tokens);
  assert(length <= footprint_.length);
  const int64_t agreed =
      std::ranges::mismatch(tokens.subspan(known_), std::span(own.tokens).subspan(known_)).in1 -
      tokens.begin();
  own.tokens.resize(agreed);
  own.seen = request.sequence().seen;
  own.seen.resize(own.seen.empty() ? 0 : ceilDiv(vocabulary_, 32));
  own.slotHasSeenTokens = false;
  for (const int32_t token : tokens.subspan(agreed))
    append(token);
  known_ = length;
  // The last token has to run for the first draft.
  if (const int64_t valid = std::min(agreed, length - 1); valid < own.state.length)
    validLength_ = valid;
  asked_ = length - 1;
  end_ = std::min(asked_ + count, footprint_.length);

  // With the request's own noise, two models that nearly agree draw the same token.
  firstPick_ = request.nextPick();
  firstPick_.reportsLogprob = firstPick_.alternatives = 0;
  firstPick_.topK = firstPick_.topK < vocabulary_ ? firstPick_.topK : 0;
  firstBans_ = request.nextBans();
  std::erase_if(firstBans_, [&](int32_t token) { return token >= vocabulary_; });
  biases_.clear();
  for (const TokenBias bias : request.nextBiases())
    if (bias.token < vocabulary_ && std::ssize(biases_) < mostBiases_)
      biases_.push_back(bias);
}

std::span<const int32_t> DraftingPolicy::endRound() {
  const std::span tokens = sequences_.front().tokens;
  return std::exchange(end_, 0) > 0 ? tokens.subspan(known_) : tokens.last(0);
}

PositionRange DraftingPolicy::wanted(int64_t /*sequence*/) const {
  return asked_ < end_ ? PositionRange{asked_, asked_ + 1} : PositionRange();
}

void DraftingPolicy::settle(StateStore &store) {
  Sequence &own = sequences_.front();
  // After an eviction, it may have started from a prefix that had its drafts in it.
  if (validLength_ && *validLength_ < own.state.committed)
    store.release(own.state);
  else if (validLength_)
    store.truncate(own.state, *validLength_);
  validLength_.reset();
  if (own.state.length <= known_)
    store.commit(own.state, own.tokens);
}

void DraftingPolicy::ask(int64_t /*sequence*/, PositionRange /*positions*/, PickPlan &plan) {
  ++asked_;
  plan.picks.emplace_back(firstPick_).draw += static_cast<int>(asked_ - known_);
  plan.last.biases = biases_;
  if (asked_ == known_)
    plan.last.bans = firstBans_;
}

void DraftingPolicy::accept(int64_t /*sequence*/, std::span<const Pick> picks,
                            StateStore & /*store*/) {
  append(picks.front().token);
}

} // namespace llmc
