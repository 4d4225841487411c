// Packs one replica's sequences into steps, pads them to a bucket, and unpacks their results.
#pragma once

#include "kernels/abi/Step.h"
#include "runtime/step/StepOrder.h"

namespace llmc {

/// One sequence's share of a step.
struct StepRow {
  int32_t batchSlot = 0;
  /// The whole sequence, as far as the host knows it. The position just past its end stands for the
  /// token that this batch slot picked last, which may still be on its way.
  std::span<const int32_t> tokens;
  int64_t begin = 0, end = 0; ///< The positions to run.
  std::span<const int32_t> pages;
  /// Absent if no token is to follow, as after a chunk that is not a prompt's last.
  std::optional<SamplingSettings> pick;
  std::span<const uint32_t>
      seenTokens;                ///< Unless empty, replaces the batch slot's row of SeenTokens.
  std::span<const int32_t> bans; ///< The tokens that it may not pick.
};

/// A finished step's outputs. They are valid until the next step's are read.
struct StepResults {
  std::span<const int32_t> picked;       ///< By row, for those that picked one token.
  std::span<const Candidate> candidates; ///< [rows, kMaxCandidates], for those that asked.
  std::span<const float> logprobs;       ///< By token, after Phase::Score.
};

/// Keeps an image of the replica's block of step buffers, and sends what changes in it.
class StepBuilder {
public:
  /// With `fitsPrefill`, even a step that could decode stays within the prefill program's limits.
  StepBuilder(const Executor &executor, bool fitsPrefill);

  /// The sizes of the step being built.
  const StepSizes &sizes() const { return open_.sizes; }
  /// The most tokens that one more row may bring if the step is to fit `phase`.
  int64_t room(Phase phase) const;
  /// Whether the decode program can run it.
  bool decodes() const;

  /// Copies what it needs.
  void add(const StepRow &row);
  /// In every cache buffer, before the step runs.
  void copyPage(int32_t destination, int32_t source) {
    pageCopies_.push_back({destination, source});
  }
  /// Appends the step's order to `message`, and starts the next step.
  void finish(Phase phase, const StepSizes &padded, Message &message);
  /// An empty `reply` has no results.
  StepResults read(std::span<const std::byte> reply);
  /// Forgets the open step, and what the device holds.
  void reset();

private:
  struct OpenStep {
    StepSizes sizes{0, 0, 0};
    bool picksTokens = false;
    int64_t firstBeamRow = 0, beamRowsEnd = 0;
  };

  template <typename T>
  std::span<T> array(StepBuffer buffer);
  void startStep();
  void updateBlockTable(const StepRow &row);
  /// Row number `index` of SeenTokens, which the caller rewrites and the step then sends.
  std::span<uint32_t> changeTokenSet(int64_t index);
  /// Returns the row of SeenTokens that holds them.
  int32_t writeBans(const StepRow &row);
  /// Also marks the per-step arrays as changed.
  void pad(const StepSizes &padded);
  std::array<ByteRange, 2> outputs(Phase phase) const;

  const Artifact &artifact_;
  StepLayout layout_;
  bool fitsPrefill_;
  /// Its BlockTable is what the device's holds once the queue has run; 0 where that is not known.
  std::vector<std::byte> image_;

  /// By batch slot, the bans that the device holds once the queue has run. Empty where that is not
  /// known.
  std::vector<std::vector<int32_t>> sentBans_;

  OpenStep open_;
  std::vector<PageCopy> pageCopies_;
  std::vector<ByteRange> changedInputs_, changedSeenTokens_;
};

} // namespace llmc
