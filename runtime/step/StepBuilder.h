// Packs one replica's sequences into steps, pads them to a bucket, and unpacks their results.
#pragma once

#include "runtime/artifact/TokenSets.h"
#include "runtime/step/StepOrder.h"

namespace llmc {

/// What changes the logits of one pick.
struct PickFilter {
  std::vector<int32_t> bans;         ///< Tokens that may not be picked.
  std::span<const uint32_t> allowed; ///< Unless empty, a bit set of the only ones that may.
  std::span<const TokenBias> biases;
  /// A bit set for the repetition penalty. If empty, a run's last pick has its batch slot's, and
  /// any other has none.
  std::span<const uint32_t> seen;
};

/// How to pick after the last positions of a run.
struct PickPlan {
  /// One for each. Only a pick after the run's very last position changes what the batch slot
  /// keeps.
  std::vector<SamplingSettings> picks;
  PickFilter last;
  /// One for each pick before the last, or none. They take spare token sets: one for bans, one for
  /// what was seen, and those that biases fill unless they are the last pick's.
  std::vector<PickFilter> earlier;
};

/// One sequence's share of a step.
struct StepRun {
  int32_t batchSlot = 0;
  /// The whole sequence, as far as the host knows it. The position just past its end stands for the
  /// token that this batch slot picked last, which may still be on its way.
  std::span<const int32_t> tokens;
  const SequenceState &state; ///< The run is what it reserved last.

  const PickPlan &plan;
  int32_t adapter = 0;
};

/// Where a run's results will be.
struct ResultPlace {
  int64_t firstPick = 0; ///< Among the step's picks.
  int64_t endToken = 0;  ///< Among its tokens.
};

/// What a step found after one position.
struct Pick {
  int32_t token = 0; ///< Or kNotFinite. Scoring picks none.
  float logprob = 0; ///< Of that token if it was asked for, or in scoring of the prompt's next.
  std::span<const Candidate>
      candidates; ///< All kMaxCandidates, of which it asked for the first few.
};

/// A finished step's outputs. They are valid until the next step's are read.
struct StepResults {
  Phase phase = Phase::Prefill;
  const int32_t *picked = nullptr;
  const Candidate *candidates = nullptr;
  const float *logprobs = nullptr;

  /// Number `index` of the `count` that a run has.
  Pick at(const ResultPlace &place, int64_t index, int64_t count) const;
};

/// Keeps an image of the replica's block of step arrays, and sends what changes in it.
class StepBuilder {
public:
  /// With `fitsPrefill`, even a step that could decode stays within the prefill program's limits.
  StepBuilder(const Executor &executor, bool fitsPrefill);

  /// The sizes of the step being built.
  const StepSizes &sizes() const { return sizes_; }
  /// The most tokens that one more run may bring. A step for Phase::Prefill may become a decode.
  int64_t room(Phase phase) const;
  int64_t roomForPicks() const;
  int64_t spareTokenSets() const { return sets_.end - nextSpareSet_; }
  /// Whether the decode program can run it.
  bool decodes() const;

  /// Copies what it needs.
  ResultPlace add(const StepRun &run);
  /// They come before the step.
  std::vector<PageCopy> &pageCopies() { return pageCopies_; }

  /// Appends the step's order to `message`, and starts the next step.
  void finish(Phase phase, const StepSizes &padded, Message &message);
  StepResults read(Phase phase, std::span<const std::byte> reply);

private:
  struct PendingPick {
    int32_t row = 0;
    SamplingSettings settings;
  };

  template <typename T = int32_t>
  T *array(StepRole role, size_t group = 0) {
    return reinterpret_cast<T *>(image_.data() + layout_.offset(role, group));
  }

  int64_t roomInDecode() const;
  /// Sets element `first + n` to `value(n)` for each n below `count`, if there is such an array.
  template <typename Value>
  void write(StepRole role, size_t group, int64_t first, int64_t count, Value value);
  void writePages(const StepRun &run, size_t group);
  /// Row number `index` of SeenTokens, which the caller rewrites and the step then sends.
  std::span<uint32_t> changeTokenSet(int64_t index);
  /// Returns the first.
  int32_t takeSpareSets(int64_t count);
  void writeBans(const PickFilter &filter, int64_t set);
  void writeBiases(std::span<const TokenBias> biases, int64_t word, SamplingSettings &settings);
  /// Each writes a filter, and points `settings` at it.
  void filterLastPick(const StepRun &run, SamplingSettings &settings);
  void filterEarlierPick(const PickFilter &filter, SamplingSettings &settings);
  /// Also marks the per-step arrays as changed.
  void pad(const StepSizes &padded);
  /// Returns the outputs that they ask for.
  std::array<ByteRange, 2> writePicks(Phase phase, const StepSizes &padded);

  const Artifact &artifact_;
  StepLayout layout_;
  TokenSets sets_;
  bool fitsPrefill_;
  /// Its block tables are what the device's hold once the queue has run.
  std::vector<std::byte> image_;
  /// By batch slot, the bans that the device holds once the queue has run.
  std::vector<std::vector<int32_t>> sentBans_;

  // Of the step being built.
  StepSizes sizes_{0, 0, 0, 0};
  int64_t nextSpareSet_;
  std::vector<PendingPick> picks_;
  std::vector<PageCopy> pageCopies_;
  std::vector<ByteRange> changedInputs_, changedSeenTokens_;
};

} // namespace llmc
