#include "runtime/decode/BeamSearch.h"

#include <cmath>

namespace llmc {
namespace {

/// Enough that numBeams remain even if every beam's best continuations are the EOS tokens.
int64_t continuationsKept(const GenerationSettings &settings) {
  return std::max<int64_t>(2, 1 + std::ssize(settings.eosTokens)) * settings.numBeams;
}

} // namespace

int64_t BeamSearch::candidatesPerBeam(const GenerationSettings &settings) {
  if (settings.samples() || !settings.stop.empty())
    return continuationsKept(settings);
  // A plain search uses only the best numBeams continuations that are not EOS, and those above.
  return settings.numBeams + std::ssize(settings.eosTokens);
}

std::vector<BeamSearch::Continuation>
BeamSearch::rank(std::span<const std::vector<Candidate>> candidates) const {
  std::vector<Continuation> ranked;
  for (int64_t beam = 0; beam < std::ssize(running_); ++beam) {
    const auto sum = static_cast<float>(running_[beam].score);
    for (const Candidate &candidate : candidates[beam]) {
      const Continuation next{{beam, candidate.token}, sum + candidate.score, sum + candidate.key};
      if (candidate.token >= 0 && std::isfinite(next.score) && std::isfinite(next.key))
        ranked.push_back(next);
    }
  }
  const auto sortBy = [&](float Continuation::*value) {
    std::sort(ranked.begin(), ranked.end(), [value](const auto &left, const auto &right) {
      return left.*value != right.*value ? left.*value > right.*value : left.branch < right.branch;
    });
  };
  // Keys choose the continuations, which under sampling is a draw. Scores then order them.
  sortBy(&Continuation::key);
  ranked.resize(std::min<int64_t>(std::ssize(ranked), continuationsKept(settings_)));
  sortBy(&Continuation::score);
  return ranked;
}

std::vector<BeamSearch::Branch>
BeamSearch::advance(std::span<const std::vector<Candidate>> candidates, const EndTest &ends) {
  const std::vector<Continuation> ranked = rank(candidates);
  std::vector<Hypothesis> next;
  std::vector<Branch> branches;
  for (int64_t place = 0; place < std::ssize(ranked) && std::ssize(next) < settings_.numBeams;
       ++place) {
    const Continuation &continuation = ranked[place];
    const std::optional<FinishReason> reason = ends(continuation.branch);
    if (reason && place >= settings_.numBeams)
      continue;
    const Path before = running_[continuation.branch.parent].path, path = std::ssize(nodes_);
    nodes_.push_back({before, continuation.branch.token, nodes_[before].length + 1});
    if (reason) {
      keepFinished({path, penalize(continuation.score, nodes_[path].length), *reason});
    } else {
      next.push_back({path, continuation.score});
      branches.push_back(continuation.branch);
    }
  }
  if (next.empty())
    return {};
  running_ = std::move(next);
  return canImprove() ? branches : std::vector<Branch>();
}

double BeamSearch::penalize(double score, int64_t length) const {
  return score / std::pow(static_cast<double>(length), settings_.lengthPenalty);
}

void BeamSearch::keepFinished(const Hypothesis &hypothesis) {
  const auto worse = std::find_if(finished_.begin(), finished_.end(),
                                  [&](const auto &kept) { return kept.score < hypothesis.score; });
  finished_.insert(worse, hypothesis);
  if (std::ssize(finished_) > settings_.numBeams)
    finished_.pop_back();
}

bool BeamSearch::canImprove() const {
  if (std::ssize(finished_) < settings_.numBeams)
    return true;
  if (settings_.earlyStopping == EarlyStopping::Always)
    return false;
  const Hypothesis &leader = running_.front();
  const bool gainsByGrowing =
      settings_.earlyStopping == EarlyStopping::Never && settings_.lengthPenalty > 0;
  return penalize(leader.score, gainsByGrowing ? maxNewTokens_ : nodes_[leader.path].length) >
         finished_.back().score;
}

int64_t BeamSearch::sharedLength(Path first, Path second) const {
  // A node comes after all those of its path.
  while (first != second)
    (first > second ? first : second) = nodes_[std::max(first, second)].before;
  return nodes_[first].length;
}

BeamSearch::Answer BeamSearch::best() const {
  // Nothing has finished only if the sums of the scores overflowed.
  const Hypothesis &winner = finished_.empty() ? running_.front() : finished_.front();
  Answer answer{std::vector<int32_t>(nodes_[winner.path].length), winner.reason};
  for (Path path = winner.path; path != kEmptyPath; path = nodes_[path].before)
    answer.tokens[nodes_[path].length - 1] = nodes_[path].token;
  return answer;
}

} // namespace llmc
