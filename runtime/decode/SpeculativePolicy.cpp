#include "runtime/decode/SpeculativePolicy.h"

#include "runtime/decode/TokenBans.h"

namespace llmc {

SpeculativePolicy::SpeculativePolicy(Request request, const Artifact &artifact)
    : SamplingPolicy(std::move(request), artifact), sets_(artifact),
      rerunsDrafts_(std::ranges::count(artifact.stateGroups, StateKind::PerSequence,
                                       &StateGroup::kind) > 0) {}

std::vector<int32_t> SpeculativePolicy::nextBans() const {
  std::vector<int32_t> bans;
  listBans(0, asked_ + 1, bans);
  return bans;
}

int64_t SpeculativePolicy::tokensToRun() const {
  return std::max<int64_t>(asked_ + 1 - sequence().state.length, 1);
}

int64_t SpeculativePolicy::roomForDrafts() const {
  if (asked_ < promptLength() || !drafts_.empty() || hasWithdrawn_)
    return 0;
  // State that is per sequence becomes a prefix only where a run ends with a page.
  const int64_t end = rerunsDrafts_ && reusesPrefix_ ? roundUp(asked_ + 1, kPageSize) : INT64_MAX;
  const int64_t room =
      std::min(kMaxDrafts + 1 - tokensToRun(), std::min(end, footprint_.length) - asked_ - 1);
  return std::max<int64_t>(room, 0);
}

void SpeculativePolicy::propose(std::span<const int32_t> drafts) {
  assert(asked_ == accepted_ && std::ssize(drafts) <= roomForDrafts());
  // Nothing is picked after an end token, so it need not run.
  drafts_.assign(drafts.begin(), std::ranges::find_if(drafts, [&](int32_t token) {
                   return token >= vocabulary_ || isEos(token);
                 }));
  if (matcher_ && !drafts_.empty())
    matcher_->lookAhead(drafts_);
}

int64_t SpeculativePolicy::tokenSetsPerDraft() const {
  const int64_t biases = settings_.penalizesAnswer() ? std::ssize(biases_.list()) + drafts() : 0;
  return !sequence().seen.empty() + (matcher_ || bansTokens(settings_)) +
         sets_.rowsForBiases(biases);
}

PositionRange SpeculativePolicy::wanted(int64_t sequence) const {
  const auto [begin, end] = SamplingPolicy::wanted(sequence);
  return {begin, isRunningDrafts_ ? begin : end + drafts()};
}

bool SpeculativePolicy::awaitsResults() const {
  return SamplingPolicy::awaitsResults() || awaitsThis_ || isRunningDrafts_;
}

bool SpeculativePolicy::isReadyBy(std::chrono::steady_clock::time_point deadline) {
  if (!SamplingPolicy::isReadyBy(deadline))
    return false;
  if (matcher_)
    drafts_.resize(std::min(drafts(), matcher_->allowedDrafts()));
  return true;
}

void SpeculativePolicy::ask(int64_t sequence, PositionRange positions, PickPlan &plan) {
  awaitsThis_ = std::exchange(awaitsNext_, false);
  drafts_.resize(std::min(drafts(), positions.size() - 1));
  SamplingPolicy::ask(sequence, {positions.begin, positions.end - drafts()}, plan);
  isRunningDrafts_ = !drafts_.empty();
  if (!isRunningDrafts_)
    return;

  Sequence &own = sequences_.front();
  own.slotHasSeenTokens = false;
  seenBefore_.resize(drafts_.size());
  biasesAfter_.resize(drafts_.size());
  std::optional<LogitBiases> penalized;
  if (settings_.penalizesAnswer())
    penalized = biases_;
  for (int64_t index = 0; index < drafts(); ++index) {
    plan.last.seen = seenBefore_[index] = own.seen;
    plan.earlier.push_back(std::move(plan.last));
    own.append(drafts_[index]);
    plan.picks.push_back(sampling(sequence, asked_ + 1));
    ++asked_;
    plan.last = filterAfter(index + 1);
    if (penalized) {
      penalized->count(drafts_[index]);
      biasesAfter_[index].assign(penalized->list().begin(), penalized->list().end());
      plan.last.biases = biasesAfter_[index];
    }
  }
}

void SpeculativePolicy::removeDrafts() {
  Sequence &own = sequences_.front();
  own.tokens.resize(own.tokens.size() - drafts_.size());
  own.seen.swap(seenBefore_.front());
  own.slotHasSeenTokens = false;
  drafts_.clear();
  isRunningDrafts_ = false;
}

void SpeculativePolicy::accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) {
  hasWithdrawn_ = false;
  if (!isRunningDrafts_)
    return SamplingPolicy::accept(sequence, picks, store);

  const int64_t kept =
      std::ranges::mismatch(drafts_, picks, {}, {}, &Pick::token).in1 - drafts_.begin();
  const int64_t before = accepted_;
  counts_.drafted += drafts();
  removeDrafts();
  SamplingPolicy::accept(sequence, picks.first(kept + 1), store);
  counts_.accepted += std::min(kept, accepted_ - before);
  asked_ = accepted_;
  store.truncate(sequences_.front().state, accepted_);
}

void SpeculativePolicy::withdraw(StateStore &store) {
  removeDrafts();
  SequenceState &state = sequences_.front().state;
  store.truncate(state, state.committed);
  askAgain();
  hasWithdrawn_ = true;
}

} // namespace llmc
