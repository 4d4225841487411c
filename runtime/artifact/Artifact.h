// A compiled model, in memory. It is the only bridge between the compiler and the runtime.
// Files hold these enums as numbers, so a new value goes at the end.
#pragma once

#include "kernels/abi/Routine.h"
#include "runtime/artifact/Mesh.h"
#include "runtime/artifact/RoutineCost.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

/// Goes up whenever a runtime that is already released could misread a new file.
inline constexpr uint32_t kArtifactFormatVersion = 1;

enum class Target : uint8_t { Cpu, Cuda };

/// A shared object, or a cubin with the PTX that later GPUs compile for themselves.
struct CodeModule {
  std::string binary;
  std::string ptx;
  bool operator==(const CodeModule &) const = default;
};

/// Where the weights are, and how checkpoints of this kind may spell their names.
struct CheckpointReference {
  std::string relativePath; ///< From the artifact's folder. Tried first, so both can be moved.
  std::string absolutePath; ///< Both are empty for a model made from a config alone.
  /// A stored name may have or lack this start, such as "transformer.".
  std::string optionalPrefix;
  /// Stored tensors whose names end in these whole dotted parts are no weights.
  std::vector<std::string> ignoredSuffixes;
  /// Pairs of names for one tensor. The recipe asks for the first; either may be stored.
  std::vector<std::pair<std::string, std::string>> ties;
  /// The text of the config.json that the model was imported from, if it is known.
  std::string config;
  /// The module's maths are not those that `config` asks for, as after an edit of model.mlir.
  bool departsFromConfig = false;
  bool operator==(const CheckpointReference &) const = default;
};

/// Of a range that is seen as [outer, the axis's size, the rest], a rank keeps the entries whose
/// middle index is its coordinate.
struct Cut {
  int32_t axis = 0; ///< Into Mesh::primeAxes().
  int64_t outer = 1;
  bool operator==(const Cut &) const = default;
};

/// The rows or columns of a stored tensor that one rank sees: what `cuts` leave of the `extent`
/// from `first` on. Any of those past the tensor's end are padding, and zero. With no cuts, all.
struct Share {
  int64_t first = 0, extent = 0;
  std::vector<Cut> cuts; ///< Ascending. Each `outer` is a multiple of the last times its size.
  bool operator==(const Share &) const = default;
};

/// How a piece reads its tensor. The loader gives each column of a stored matrix a unit, which is
/// near the size of its values, so that columns of small values keep their precision in 8 bits.
enum class Reading : uint8_t {
  Values,
  InUnits, ///< Each value over its column's unit.
  Units,   ///< The columns' units, in every row.
};

/// Copies rows of a stored tensor into a device weight. For g < groups and r < rowsPerGroup:
///   weight[firstRow + g * groupStride + r * rowStride] =
///       tensor[firstSourceRow + g * sourceGroupStride + r]
/// That slices, concatenates, interleaves and stacks, and can be run backwards to save.
struct WeightPiece {
  std::string tensor;
  /// As the checkpoint has it. Its last axis is the columns, so a vector is one row.
  std::vector<int64_t> storedShape;
  bool transposed = false;       ///< The stored matrix is [columns, rows]; a vector is a column.
  int64_t firstSourceColumn = 0; ///< The weight's columns start here in the tensor's.
  int64_t firstSourceRow = 0, sourceGroupStride = 0;
  int64_t firstRow = 0, groupStride = 0, rowStride = 1;
  int64_t groups = 1, rowsPerGroup = 0;
  /// On a mesh, `tensor` in the formula is the rank's share of it, taken after any transposition.
  Share rowShare, columnShare;
  /// Only ranks whose Mesh::place() on `ownerAxes` is `owner` have this piece, as for an expert.
  AxisSet ownerAxes = 0;
  int64_t owner = 0;
  Reading reading = Reading::Values;

  /// The tensor as the matrix that the formula above reads, after any transposition.
  int64_t sourceRows() const;
  int64_t sourceColumns() const;
  bool operator==(const WeightPiece &) const = default;
};

/// A weight that is not frozen has a gradient, a master copy and two moments.
enum class WeightRole : uint8_t {
  Frozen,
  Trained, ///< A whole stored tensor, perhaps transposed or stacked, but never merged or permuted.
  Adapter, ///< A LoRA factor under PEFT's name. It never comes from the checkpoint.
};

/// A [rows, columns] array on the device, every row of which comes from exactly one piece.
/// A quantized one is frozen, and has the layout that scalesOffset() describes.
struct Weight {
  DataType type = DataType::F32;
  int64_t rows = 0, columns = 0;
  std::vector<WeightPiece> pieces;
  WeightRole role = WeightRole::Frozen;
  /// The replicas that divide the array between them. With more than 1, each holds one run of its
  /// elements, in order, and as much of the arrays beside it. A step gathers it where it is used.
  int64_t shards = 1;

  int64_t shardElements() const { return rows * columns / shards; }
  int64_t bytes() const { return matrixBytes(type, rows, columns, shards); }
  /// Of its gradient, and of each other f32 array that goes with it.
  int64_t stateBytes() const { return shardElements() * byteSize(DataType::F32); }
  bool operator==(const Weight &) const = default;
};

/// The arrays through which the host drives a step. T is the step's tokens, S its sequences, and a
/// batch slot is one of the maxBatch places that a sequence holds from step to step.
enum class StepBuffer : uint8_t {
  Tokens, ///< [T] i32. A negative value -1 - batch slot stands for LastTokens[batch slot]. Padding:
          ///< 0.
  Positions,  ///< [T] i32. Padding: 0.
  BatchSlots, ///< [T] i32. Padding: -1.
  Slots,      ///< [T] i32: page * kPageSize + offset, where the token is cached. Padding: page 0.
  Targets,    ///< [T] i32: the token whose log-probability Score reports. Padding: 0.
  Starts,     ///< [S + 1] i32: each sequence's first token. Padding sequences are empty.
  LastRows,   ///< [S] i32: each sequence's last token. Padding: 0.
  Settings,   ///< [S] SamplingSettings. Padding: greedy, with batch slot -1.
  BlockTable, ///< [maxBatch, pagesPerBatchSlot] i32, kept between steps.
  /// [2 * maxBatch, ceil(vocabulary / 32)] u32 bit sets, kept between steps: what each batch slot
  /// has seen, and then what each may not pick.
  SeenTokens,
  LastTokens,  ///< [maxBatch] i32, kept between steps.
  Picked,      ///< Out: [S] i32, or kNotFinite.
  Candidates,  ///< Out: [S, kMaxCandidates] Candidate.
  Logprobs,    ///< Out: [T] f32.
  LossWeights, ///< [T] f32: 1 / the optimizer step's target tokens. Padding, or no loss: 0.
  LoraScale,   ///< [1] f32.
  Optimizer,   ///< OptimizerSettings.
  Coordinates, ///< [kMaxPrimeAxes] i32: this rank's place on each prime axis. Set when loading.
};
inline constexpr int kStepBufferCount = static_cast<int>(StepBuffer::Coordinates) + 1;

struct BufferRef {
  enum class Space : uint8_t {
    Weight,    ///< `index` is into Artifact::weights.
    Arena,     ///< `index` is a byte offset into the device's arena.
    HostArena, ///< `index` is a byte offset into pinned host memory.
    Cache,     ///< `index` is into Artifact::cachePageBytes.
    Step,      ///< `index` is a StepBuffer.
    // These four are f32 arrays of the shape of weight number `index`.
    Gradient,
    Master, ///< The weight itself, if that is f32.
    FirstMoment,
    SecondMoment,
    // These two exist where a use has an Offload, and keep their contents between steps.
    Pool,  ///< `index` is a byte offset into the device memory that chunks pass through.
    Store, ///< `index` is a byte offset into pinned host memory, or for the CPU a file.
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
enum class RowKind : uint8_t { One, Tokens, Sequences };

constexpr int64_t rowCount(RowKind kind, int64_t tokens, int64_t sequences) {
  if (kind == RowKind::One)
    return 1;
  return kind == RowKind::Tokens ? tokens : sequences;
}

/// The runs of the train program in which a command takes part. A pass is one micro-batch.
enum class When : uint8_t {
  Always,
  FirstPass,     ///< Of an optimizer step: no gradient has been added to yet.
  LaterPass,     ///< Any other.
  UpdatePending, ///< The latest update has not yet reached the weights in the store.
};

/// What the conditions of When are tested against.
struct PassState {
  bool first = true, updatePending = false;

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
  int64_t scratchOffset = 0; ///< Of the routine's scratch, in the arena of its operands.
  int64_t bytes = 0;
  int32_t event = 0;
  std::string scope; ///< Such as "layers.3.mlp".
  When when = When::Always;

  bool runsRoutine() const { return kind == Kind::Dispatch || kind == Kind::HostTask; }
  bool operator==(const Command &) const = default;
};

enum class Phase : uint8_t {
  Prefill,  ///< Any number of tokens a sequence; picks a token after each sequence's last.
  Decode,   ///< One token a sequence; picks the next.
  Score,    ///< Any number of tokens a sequence; writes Logprobs.
  Train,    ///< Whole sequences; writes Logprobs where the loss weight is not 0, and adds to the
            ///< gradients.
  Evaluate, ///< The same without gradients.
  Update,   ///< Clips, applies AdamW and zeroes the gradients. All its buckets are 1.
  /// Update leaves the weights in the store to the next run of Train, which hides that work behind
  /// its forward pass. Settle does it alone, when anything else comes next. Its buckets are 1.
  Settle,
};

constexpr std::string_view nameOf(Phase phase) {
  constexpr std::string_view kNames[] = {"prefill",  "decode", "score", "train",
                                         "evaluate", "update", "settle"};
  return kNames[static_cast<int>(phase)];
}

/// What a model is loaded for. Each use has its own programs, and takes only the memory they need.
enum class Use : uint8_t { Serving, Training };

constexpr Use useOf(Phase phase) {
  return phase >= Phase::Train && phase <= Phase::Settle ? Use::Training : Use::Serving;
}

/// Whether the phase works on weights alone, so that all its buckets are 1.
constexpr bool takesNoTokens(Phase phase) {
  return phase == Phase::Update || phase == Phase::Settle;
}

/// A bucket is one entry from each list, all ascending. Decode's tokens are its sequences.
struct Program {
  Phase phase = Phase::Prefill;
  std::vector<int64_t> tokenBuckets, sequenceBuckets, contextBuckets;
  int64_t arenaBytes = 0, hostArenaBytes = 0;
  std::vector<Command> commands;
  /// The most bytes in use during each of equal runs of the largest step. For reports alone.
  std::vector<int64_t> arenaProfile, poolProfile;

  int64_t maxTokens() const {
    return (phase == Phase::Decode ? sequenceBuckets : tokenBuckets).back();
  }
  bool operator==(const Program &) const = default;
};

/// One decision of a fusion pass, for `llmc inspect`. Equal layers share a note.
struct FusionNote {
  std::string kind;  ///< Such as "rope" or "swiglu".
  std::string scope; ///< Such as "layers.*.attention".
  bool fused = false;
  std::string detail; ///< What it joined, or why it did not.
  bool operator==(const FusionNote &) const = default;
};

/// What a routine exchanges between ranks, and why. For reports alone.
struct CollectiveNote {
  int32_t routine = 0;
  CollectiveKind kind = CollectiveKind::AllReduce;
  AxisSet axes = 0;
  int64_t bytesPerRow = 0; ///< As collectiveBytes() counts them.
  std::string cause;
  bool operator==(const CollectiveNote &) const = default;
};

/// A problem whose planner left choices open, for `llmc tune`.
struct TunableProblem {
  std::string text; ///< As kernels/problems/ProblemText.h spells it.
  int64_t maxRows = 1;
  bool tuned = false; ///< The compile found measured choices for it.
  bool operator==(const TunableProblem &) const = default;
};

enum class TrainingKind : uint8_t { None, Full, Lora };

struct Training {
  TrainingKind kind = TrainingKind::None;
  int64_t loraRank = 0;
  std::vector<std::string> loraTargets;
  bool recompute = false;
  /// The matrix work of a train step for one token, without attention's scores.
  int64_t modelFlopsPerToken = 0;
  /// Over all layers, forward and backward, for each pair of tokens where one sees the other.
  int64_t attentionFlopsPerPair = 0;
  bool operator==(const Training &) const = default;
};

enum class PlacementPolicy : uint8_t {
  Auto,  ///< All that fits in the budget beside activations and the cache stays on the device.
  Cuda,  ///< Everything stays.
  Cpu,   ///< Only what is in use, or about to be, is on the device.
  Const, ///< The budget is for weights, gradients and optimizer state alone.
};
inline constexpr std::array<std::string_view, 4> kPlacementNames = {"auto", "cuda", "cpu", "const"};

/// A weight, or an array beside it, whose home is the store. Programs reach it by copies.
struct StoredArray {
  BufferRef array;
  int64_t offset = 0;
  bool operator==(const StoredArray &) const = default;
};

/// Bytes of the store that every program expects in the pool, and keeps equal in both places.
struct KeptRange {
  int64_t storeOffset = 0, poolOffset = 0, bytes = 0;
  bool operator==(const KeptRange &) const = default;
};

/// The model data of one use that does not stay on the device.
struct Offload {
  Use use = Use::Serving;
  int64_t poolBytes = 0, storeBytes = 0;
  std::vector<StoredArray> arrays;
  std::vector<KeptRange> kept;
  // For reports alone.
  int64_t chunkBytes = 0;
  double predictedSeconds = 0; ///< Of the largest train or decode step.
  bool operator==(const Offload &) const = default;
};

struct Placement {
  PlacementPolicy policy = PlacementPolicy::Auto;
  int64_t budgetBytes = 0;       ///< Of each rank's device memory; 0 is no limit.
  std::vector<Offload> offloads; ///< At most one for each use.

  /// Null if all of that use's model data stays on the device.
  const Offload *offload(Use use) const {
    const auto found = std::ranges::find(offloads, use, &Offload::use);
    return found == offloads.end() ? nullptr : &*found;
  }
  /// Whether the budget also counts activations and the cache.
  bool boundsAllMemory() const { return budgetBytes > 0 && policy != PlacementPolicy::Const; }
  bool operator==(const Placement &) const = default;
};

struct Artifact {
  std::string modelName;
  Target target = Target::Cpu;
  std::string architecture; ///< "sm_90"; "x86-64", "x86-64-v2" to "x86-64-v4"; or "generic".
  DataType dataType = DataType::F32;
  int64_t vocabulary = 0, maxBatch = 0, maxSequenceLength = 0;
  int64_t parameters = 0;
  /// The weight bytes that decoding one token reads: no embedding table, only chosen experts.
  int64_t streamedWeightBytes = 0;

  CheckpointReference checkpoint;
  bool randomWeights = false; ///< Compiled with --random-weights, which `run` then need not repeat.
  std::vector<Weight> weights;
  std::vector<int64_t> cachePageBytes; ///< For each cache buffer, the size of one page.

  std::vector<CodeModule> modules;
  std::vector<Routine> routines;
  std::vector<Program> programs;
  std::vector<FusionNote> fusions;
  Training training;
  std::vector<RoutineCost> routineCosts; ///< One for each routine, or none. For reports alone.
  /// All ranks run the same programs, and every size here is one rank's: `maxBatch` counts the
  /// batch slots of one replica. `parameters` and the FLOPs in `training` stay the whole model's.
  Mesh mesh;
  std::string layout; ///< Its name, for reports.
  std::vector<CollectiveNote> collectives;
  Placement placement;
  std::vector<TunableProblem> tunableProblems;
  /// The module as it was given, in the text of model.mlir. Empty in files of release 0.1.0.
  std::string source;
  /// Of the model's maths alone, so equal for every target, mesh and choice of flags. 0 is unknown.
  uint64_t modelHash = 0;
  /// False for release 0.1.0, whose CUDA sampler knows neither bans nor kNotFinite.
  bool samplerBans = false;

  /// Null if the artifact has none.
  const Program *program(Phase phase) const;
  /// The elements of all tensors that are not frozen, in the whole model.
  int64_t trainedParameters() const;
  /// A copy's cost is its bytes. An event has none, nor has anything without `routineCosts`.
  RoutineCost costOf(const Command &command) const;
  /// ceil(maxSequenceLength / kPageSize).
  int64_t pagesPerBatchSlot() const;
  /// What the largest step of any program of that use needs.
  int64_t stepBufferBytes(StepBuffer buffer, Use use = Use::Serving) const;
  bool operator==(const Artifact &) const = default;
};

std::string serializeArtifact(const Artifact &artifact);

/// Checks every index, size and offset, and the limits in Limits.h.
Status validateArtifact(const Artifact &artifact);

/// Checks the magic, version and checksum, then validates.
Result<Artifact> parseArtifact(std::string_view bytes);
Result<Artifact> readArtifact(const std::filesystem::path &path);

} // namespace llmc
