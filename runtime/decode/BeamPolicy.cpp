// Beam search and beam sampling: a sequence for each beam, all of which report before any goes on.
#include "runtime/decode/BeamSearch.h"
#include "runtime/decode/Generation.h"
#include "runtime/decode/Policies.h"

namespace llmc {
namespace {

class BeamPolicy final : public Generation {
public:
  BeamPolicy(Request request, const Artifact &artifact)
      : Generation(request, artifact), search_(settings_, maxNewTokens()),
        candidatesPerBeam_(std::min(BeamSearch::candidatesPerBeam(settings_), vocabulary_)),
        paths_(footprint_.sequences), candidates_(1) {}

  PositionRange wanted(int64_t sequence) const override {
    const int64_t length = std::ssize(sequences_[sequence].tokens);
    return {candidates_[sequence].empty() ? length - 1 : length, length};
  }
  bool needsSteps() const override { return true; }
  bool awaitsResults() const override { return true; }

  void ask(int64_t sequence, PositionRange positions, PickPlan &plan) override {
    SamplingSettings &pick = plan.picks.emplace_back(sampling(sequence, positions.end));
    pick.candidates = candidatesPerBeam_;
    // The filters must leave a beam one way to go on that is not an EOS.
    pick.minKept = std::min(std::max<int64_t>(2, 1 + std::ssize(settings_.eosTokens)), vocabulary_);
    listBans(sequence, positions.end, plan.last.bans);
  }

  void accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) override {
    const std::span best = picks.front().candidates.first(candidatesPerBeam_);
    candidates_[sequence].assign(best.begin(), best.end());
    if (++reported_ < sequences_.size())
      return;
    const std::vector<BeamSearch::Branch> branches =
        search_.advance(candidates_, [&](const auto &branch) { return ending(branch); });
    candidates_.assign(branches.size(), {});
    reported_ = 0;
    if (!branches.empty())
      return followBranches(branches, store);
    const BeamSearch::Answer answer = search_.best();
    for (const int32_t token : answer.tokens)
      emit(token);
    finish(answer.reason);
  }

  void askAgain() override {}

private:
  std::optional<FinishReason> ending(const BeamSearch::Branch &branch) const;
  void followBranches(std::span<const BeamSearch::Branch> branches, StateStore &store);
  void makeCopyOf(const Sequence &original, Sequence &beam, StateStore &store) const;

  BeamSearch search_;
  int64_t candidatesPerBeam_;
  std::vector<BeamSearch::Path> paths_;            ///< By Sequence::slotIndex.
  std::vector<std::vector<Candidate>> candidates_; ///< By beam, and empty until it has reported.
  size_t reported_ = 0;
};

std::optional<FinishReason> BeamPolicy::ending(const BeamSearch::Branch &branch) const {
  if (isEos(branch.token))
    return FinishReason::Eos;
  const std::span<const int32_t> tokens = sequences_[branch.parent].tokens;
  const size_t earlier = tokens.size() - promptLength();
  if (!settings_.stop.empty()) {
    // The parent held no stop string, so a new one lies in the last few tokens. A token has at
    // least one byte; the margin is for a character that the window cuts.
    constexpr size_t kMargin = 8;
    size_t window = 0;
    for (const std::string &stop : settings_.stop)
      window = std::max(window, stop.size() + kMargin);
    window = std::min(window, earlier);
    const auto before =
        tokens.first(tokens.size() - window).subspan(continuesPrompt_ ? 0 : promptLength());
    AnswerText tail(*tokenizer_, before.last(std::min(kMargin, before.size())), settings_.stop);
    for (const int32_t token : tokens.last(window))
      tail.push(token);
    tail.push(branch.token);
    if (tail.stopped())
      return FinishReason::Stop;
  }
  if (static_cast<int64_t>(earlier) + 1 == maxNewTokens())
    return FinishReason::Length;
  return std::nullopt;
}

/// A beam's first child goes on in its place. Any other takes the place of a beam that has none,
/// and copies only where the two differ, so that a step's cost does not grow with the length.
void BeamPolicy::followBranches(std::span<const BeamSearch::Branch> branches, StateStore &store) {
  std::vector<Sequence> parents = std::exchange(sequences_, std::vector<Sequence>(branches.size()));
  std::vector<int64_t> heirs(parents.size(), -1);
  for (int64_t child = std::ssize(branches); child-- > 0;)
    heirs[branches[child].parent] = child;

  std::vector<Sequence> childless;
  std::vector<bool> slotIsTaken(footprint_.sequences);
  for (size_t parent = 0; parent < parents.size(); ++parent) {
    slotIsTaken[parents[parent].slotIndex] = true;
    (heirs[parent] < 0 ? childless.emplace_back() : sequences_[heirs[parent]]) =
        std::move(parents[parent]);
  }
  for (int64_t child = 0, slot = 0; child < std::ssize(branches); ++child) {
    const int64_t heir = heirs[branches[child].parent];
    if (heir == child)
      continue;
    if (childless.empty()) {
      while (slotIsTaken[slot])
        ++slot;
      sequences_[child].slotIndex = slot++;
    } else {
      sequences_[child] = std::move(childless.back());
      childless.pop_back();
    }
    makeCopyOf(sequences_[heir], sequences_[child], store);
  }
  for (Sequence &ended : childless)
    store.release(ended.state);
  for (int64_t child = 0; child < std::ssize(branches); ++child) {
    sequences_[child].append(branches[child].token);
    paths_[sequences_[child].slotIndex] = search_.pathOf(child);
    sequences_[child].slotHasSeenTokens = false;
  }
}

void BeamPolicy::makeCopyOf(const Sequence &original, Sequence &beam, StateStore &store) const {
  const int64_t shared = beam.tokens.empty()
                             ? 0
                             : promptLength() + search_.sharedLength(paths_[original.slotIndex],
                                                                     paths_[beam.slotIndex]);
  beam.tokens.resize(shared);
  beam.tokens.insert(beam.tokens.end(), original.tokens.begin() + shared, original.tokens.end());
  store.fork(original.state, beam.state, shared);
  beam.seen = original.seen;
}

} // namespace

std::unique_ptr<DecodePolicy> makeBeamPolicy(Request request, const Artifact &artifact) {
  return std::make_unique<BeamPolicy>(std::move(request), artifact);
}

} // namespace llmc
