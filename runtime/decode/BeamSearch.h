// The host's half of beam search and beam sampling, with transformers' scores and stopping rule.
#pragma once

#include "kernels/abi/Step.h"
#include "runtime/decode/Request.h"

namespace llmc {

class BeamSearch {
public:
  /// A beam of the next step: beam `parent` of this step, one token longer.
  struct Branch {
    int64_t parent = 0;
    int32_t token = 0;
    auto operator<=>(const Branch &) const = default;
  };
  /// Names a run of new tokens. Runs share their beginnings, as paths in a tree.
  using Path = int64_t;
  static constexpr Path kEmptyPath = 0;
  struct Answer {
    std::vector<int32_t> tokens; ///< Without the prompt.
    FinishReason reason = FinishReason::Length;
  };
  /// Why the answer ends with this token, or nothing if it goes on.
  using EndTest = std::function<std::optional<FinishReason>(const Branch &)>;

  /// How many of its best continuations each beam must report.
  static int64_t candidatesPerBeam(const GenerationSettings &settings);

  /// Starts with one empty beam. Borrows `settings`.
  BeamSearch(const GenerationSettings &settings, int64_t maxNewTokens)
      : settings_(settings), maxNewTokens_(maxNewTokens) {}

  /// Takes the candidates of each running beam. Returns the next beams, best first: at most
  /// numBeams, and none once the search is over.
  std::vector<Branch> advance(std::span<const std::vector<Candidate>> candidates,
                              const EndTest &ends);
  Path pathOf(int64_t beam) const { return running_[beam].path; }
  /// The tokens that two paths have in common, in time that grows with those that they do not.
  int64_t sharedLength(Path first, Path second) const;
  /// Once the search is over.
  Answer best() const;

private:
  /// A path's last token.
  struct Node {
    Path before = kEmptyPath;
    int32_t token = 0, length = 0;
  };
  struct Hypothesis {
    Path path = kEmptyPath;
    double score = 0;
    FinishReason reason = FinishReason::Length;
  };
  struct Continuation {
    Branch branch;
    float score = 0, key = 0;
  };

  std::vector<Continuation> rank(std::span<const std::vector<Candidate>> candidates) const;
  double penalize(double score, int64_t length) const;
  void keepFinished(const Hypothesis &hypothesis);
  bool canImprove() const;

  const GenerationSettings &settings_;
  int64_t maxNewTokens_;
  std::vector<Node> nodes_{1}; ///< By Path.
  /// Best first. A running score is a sum of log-probabilities; a finished one has its penalty.
  std::vector<Hypothesis> running_{1}, finished_;
};

} // namespace llmc
