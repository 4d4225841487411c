// The steps that an artifact can run, each a list of commands.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace llmc {

struct BufferRef {
  enum class Space : uint8_t {
    Weight,    ///< `index` is into Artifact::weights.
    Arena,     ///< `index` is a byte offset into the device's arena.
    HostArena, ///< `index` is a byte offset into pinned host memory.
    State,     ///< `index` is into Artifact::states.
    Step,      ///< `index` is into Artifact::stepArrays.
    // These four are f32 arrays of the shape of weight number `index`.
    Gradient,
    Master, ///< The weight itself, if that is f32.
    FirstMoment,
    SecondMoment,
    // These two exist where a use has an Offload, and keep their contents between steps.
    Pool,  ///< `index` is a byte offset into the device memory that chunks pass through.
    Store, ///< `index` is a byte offset into pinned host memory, or for the CPU a file.
    // These two exist where the mesh has stages. `index` is a byte offset.
    Parcel, ///< Values on their way from or to another stage.
    Saved,  ///< What Train leaves for Backward. Each pass that is under way has its own.
  };
  Space space = Space::Arena;
  int64_t index = 0;

  /// Whether `index` is into Artifact::weights.
  bool namesWeight() const {
    return space == Space::Weight || (space >= Space::Gradient && space <= Space::SecondMoment);
  }
  bool operator==(const BufferRef &) const = default;
};

/// What a dispatch's Symbol::Rows counts.
enum class RowKind : uint8_t { One, Tokens, Sequences, Picks };

struct StepSizes {
  int64_t tokens = 1, sequences = 1;
  int64_t context = 1; ///< The longest sequence's length after the step.
  int64_t picks = 1;

  int64_t rows(RowKind kind) const {
    const int64_t byKind[] = {1, tokens, sequences, picks};
    return byKind[static_cast<int>(kind)];
  }

  auto operator<=>(const StepSizes &) const = default;
};

/// The runs of the train program in which a command takes part. A pass is one micro-batch.
enum class When : uint8_t {
  Always,
  FirstPass,     ///< Of an optimizer step: no gradient has been added to yet.
  LaterPass,     ///< Any other.
  UpdatePending, ///< The latest update has not yet reached the weights in the store.
};

/// What the conditions of When are tested against, and whose saved values a run has.
struct PassState {
  bool first = true, updatePending = false;
  int64_t pass = 0;

  bool admits(When when) const {
    const bool byCondition[] = {true, first, !first, updatePending};
    return byCondition[static_cast<int>(when)];
  }
  auto operator<=>(const PassState &) const = default;
};

/// One entry of a program. A stream runs its commands in order, and events order the streams.
/// A step begins and ends on stream 0.
struct Command {
  enum class Kind : uint8_t {
    Dispatch, ///< Runs `routine` on `operands`.
    HostTask, ///< The same on the host: library launches of CPU kernels, on host memory.
    Copy,     ///< Copies `bytes` from operands[0] to operands[1].
    Record,   ///< Marks `event`.
    Wait,     ///< Holds the stream until `event` is marked.
    Clear,    ///< Zeroes `bytes` of operands[0].
  };
  Kind kind = Kind::Dispatch;
  int32_t stream = 0;
  int32_t routine = 0;
  RowKind rows = RowKind::Tokens;
  std::vector<BufferRef> operands;
  int64_t bytes = 0;
  int32_t event = 0;
  std::string scope; ///< Such as "layers.3.mlp".
  When when = When::Always;

  bool runsRoutine() const { return kind == Kind::Dispatch || kind == Kind::HostTask; }
  bool operator==(const Command &) const = default;
};

/// Files name a phase, so a new one is only another name.
enum class Phase : uint8_t {
  Prefill,  ///< Any number of tokens a sequence; picks a token after any of them.
  Decode,   ///< One token a sequence; picks the next.
  Score,    ///< Any number of tokens a sequence; writes Logprobs.
  Train,    ///< Whole sequences; writes Logprobs where the loss weight is not 0, and adds to the
            ///< gradients.
  Evaluate, ///< The same without gradients.
  Update,   ///< Clips, applies AdamW and zeroes the gradients. All its buckets are 1.
  /// Update leaves the weights in the store to the next run of Train, which hides that work behind
  /// its forward pass. Settle does it alone, when anything else comes next. Its buckets are 1.
  Settle,
  /// With stages, Train ends before the loss, and this does the rest.
  Backward,
};

inline constexpr std::array<std::string_view, 8> kProgramNames = {
    "prefill", "decode", "score", "train", "evaluate", "update", "settle", "backward"};

constexpr std::string_view nameOf(Phase phase) { return kProgramNames[static_cast<int>(phase)]; }

/// What a model is loaded for. Each use has its own programs, and takes only the memory they need.
enum class Use : uint8_t { Serving, Training };

constexpr Use useOf(Phase phase) { return phase >= Phase::Train ? Use::Training : Use::Serving; }

/// Whether the phase works on weights alone, so that all its buckets are 1.
constexpr bool takesNoTokens(Phase phase) {
  return phase == Phase::Update || phase == Phase::Settle;
}

/// A value that one stage hands to its neighbour.
struct Transfer {
  BufferRef buffer;
  RowKind rows = RowKind::Tokens;
  int64_t rowBytes = 0;
  bool operator==(const Transfer &) const = default;
};

/// A bucket is one entry from each list, all ascending. Decode's tokens are its sequences.
struct Program {
  Phase phase = Phase::Prefill;
  std::vector<int64_t> tokenBuckets, sequenceBuckets, contextBuckets;
  int64_t arenaBytes = 0, hostArenaBytes = 0; ///< Without the scratch of routines.
  std::vector<Command> commands;
  /// The most bytes in use during each of equal runs of the largest step. For reports alone.
  std::vector<int64_t> arenaProfile, poolProfile;
  std::vector<int64_t> pickBuckets; ///< Only prefill has them. Decode picks after every token.
  int32_t stage = 0;
  /// Before the commands and after them. Backward's values go down the stages, and all others up.
  std::vector<Transfer> received, sent;
  int64_t parcelBytes = 0, savedBytes = 0; ///< The second is for one pass.

  int32_t direction() const { return phase == Phase::Backward ? -1 : 1; }
  int64_t maxTokens() const {
    return (phase == Phase::Decode ? sequenceBuckets : tokenBuckets).back();
  }
  StepSizes largestStep() const {
    const int64_t sequences = sequenceBuckets.back();
    return {maxTokens(), sequences, contextBuckets.back(),
            pickBuckets.empty() ? sequences : pickBuckets.back()};
  }

  bool operator==(const Program &) const = default;
};

} // namespace llmc
