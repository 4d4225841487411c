// One request while it is being answered: its sequences, and what it makes of the device's picks.
#pragma once

#include "runtime/decode/AnswerText.h"
#include "runtime/decode/BeamSearch.h"
#include "runtime/state/PagePool.h"

namespace llmc {

/// A job's only sequence, or one of its beams.
struct Sequence {
  std::vector<int32_t> tokens; ///< The prompt, then the picks that have reached the host.
  int64_t picksInFlight = 0;   ///< Tokens that queued steps will add.
  PageList pages;
  int64_t cached = 0;                  ///< Positions that are in `pages` once the queue has run.
  bool batchSlotHasSeenTokens = false; ///< The device's SeenTokens row is this sequence's.
  std::vector<uint32_t> seen; ///< `tokens` as a bit set. Empty without a repetition penalty.
  int64_t batchSlotIndex = 0; ///< Among its job's batch slots.
  BeamSearch::Path path = BeamSearch::kEmptyPath;

  int64_t length() const { return std::ssize(tokens) + picksInFlight; }
  void append(int32_t token) {
    tokens.push_back(token);
    see(token);
  }
  void see(int32_t token) {
    if (!seen.empty())
      seen[token / 32] |= 1U << (token % 32);
  }
};

class Job {
public:
  /// Refuses a request that could never run. `tokenizer` may be null.
  static Result<std::unique_ptr<Job>> create(int64_t place, Request request,
                                             const Artifact &artifact, const PagePool &pool,
                                             const Tokenizer *tokenizer);
  Job(const Job &) = delete;
  Job &operator=(const Job &) = delete;

  int64_t place() const { return place_; }
  int64_t promptLength() const { return promptLength_; }
  /// The most positions that a sequence caches. The last token is never run.
  int64_t maxCached() const { return promptLength_ + maxNewTokens_ - 1; }
  /// The pages that hold only the prompt, and that beams therefore never copy.
  int64_t commonPages() const { return promptLength_ / kPageSize; }
  /// The most pages that the job holds when its sequences have `length` positions.
  int64_t pagesAt(int64_t length) const;
  int64_t batchSlotsNeeded() const { return settings_.numBeams; }
  bool usesBeams() const { return beams_.has_value(); }

  /// Whether its next step cannot be planned before this one's picks have arrived.
  bool awaitsPicks() const { return awaitsPicks_; }

  std::span<Sequence> sequences() { return sequences_; }
  std::span<const Sequence> sequences() const { return sequences_; }
  int64_t length() const { return sequences_.front().length(); }
  /// False once its last pick is queued.
  bool needsSteps() const { return !reason_ && length() <= maxCached(); }
  /// How sequence `index` picks the token after its `length()`.
  SamplingSettings sampling(int64_t index, int32_t batchSlot) const;
  /// The tokens that it may not pick there.
  void listBans(int64_t index, std::vector<int32_t> &bans) const;
  /// Whether that leaves it none.
  bool bansEveryToken(int64_t index) const;

  void acceptToken(int32_t token);
  /// Once every beam has reported, the beams are replaced by their best continuations.
  void acceptCandidates(int64_t beam, std::span<const Candidate> row, PagePool &pool);
  /// Gives up every page. The tokens stay, so the cache can be computed again.
  void evict(PagePool &pool);

  bool finished() const { return reason_.has_value(); }
  /// The output that nothing can take back any more. It only grows.
  std::span<const int32_t> settledTokens() const;
  std::string_view settledText() const { return text_ ? text_->settled() : std::string_view(); }
  Completion completion() const;

private:
  Job(int64_t place, Request request, const Artifact &artifact, const Tokenizer *tokenizer);

  bool isEos(int32_t token) const;
  std::optional<FinishReason> beamEnding(const BeamSearch::Branch &branch) const;
  void followBranches(std::span<const BeamSearch::Branch> branches, PagePool &pool);
  void makeCopyOf(const Sequence &original, Sequence &beam, PagePool &pool) const;
  void finishWith(const BeamSearch::Answer &answer);
  void finish(FinishReason reason);

  int64_t place_;
  GenerationSettings settings_;
  int64_t vocabulary_, promptLength_, maxNewTokens_;
  const Tokenizer *tokenizer_;
  bool continuesPrompt_, awaitsPicks_;

  std::vector<Sequence> sequences_;
  std::optional<BeamSearch> beams_;
  std::vector<std::vector<Candidate>> candidates_; ///< Of the beams that have reported, in order.
  std::optional<AnswerText> text_;
  std::optional<FinishReason> reason_;
};

} // namespace llmc
