// A compiled model, in memory. It is the only bridge between the compiler and the runtime.
// Files hold most of its enums as numbers, so a new value goes at the end.
#pragma once

#include "kernels/abi/Routine.h"
#include "runtime/artifact/Mesh.h"
#include "runtime/artifact/Notes.h"
#include "runtime/artifact/Offload.h"
#include "runtime/artifact/Program.h"
#include "runtime/artifact/RoutineCost.h"
#include "runtime/artifact/State.h"
#include "runtime/artifact/StepArray.h"
#include "runtime/artifact/Weight.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

/// Goes up whenever a runtime that is already released could misread a new file.
inline constexpr uint32_t kArtifactFormatVersion = 2;

enum class Target : uint8_t { Cpu, Cuda };

/// A shared object, or a cubin with the PTX that later GPUs compile for themselves.
struct CodeModule {
  std::string binary;
  std::string ptx;
  bool operator==(const CodeModule &) const = default;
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
  std::string dropout;    ///< Its kinds and rates, such as "attention 0.1". Empty for none.
  double loraDropout = 0; ///< The rate on the input of each LoRA branch.
  /// The weight of the load-balancing loss and its routers' experts, or 0 for no such loss.
  double balance = 0;
  int64_t balancedExperts = 0;
  bool operator==(const Training &) const = default;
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
  std::vector<StateGroup> stateGroups;
  std::vector<StateBuffer> states;
  std::vector<StepArrayEntry> stepArrays;

  std::vector<CodeModule> modules;
  std::vector<Routine> routines;
  std::vector<Program> programs;
  std::vector<FusionNote> fusions;
  Training training;
  std::vector<RoutineCost> routineCosts; ///< One for each routine, or none. For reports alone.
  /// All ranks of a stage run the same programs, and every size here is one rank's: `maxBatch`
  /// counts the batch slots of one replica. `parameters` and the FLOPs in `training` stay the whole
  /// model's.
  Mesh mesh;
  std::string layout; ///< Its name, for reports.
  std::vector<CollectiveNote> collectives;
  Placement placement;
  std::vector<TunableProblem> tunableProblems;
  std::string cacheCodes; ///< "int8" or "fp8" if the KV cache is quantized, and else empty.
  /// The module as it was given, in the text of model.mlir. Empty in format 1.
  std::string source;
  std::vector<std::string> flags; ///< Those of `llmc compile`, each as "--name=value".
  std::string triple;             ///< LLVM's name for the code's target. Empty if unknown.
  /// Of the model's maths alone, so equal for every target, mesh and choice of flags. 0 is unknown.
  uint64_t modelHash = 0;
  /// The first bytes of SamplingSettings, which are all that its sampler knows. A CUDA sampler is
  /// compiled into the artifact, and so lacks the fields of later releases.
  int64_t samplingSettingsBytes = sizeof(SamplingSettings);

  /// That of the first stage that is left. Null if the artifact has none.
  const Program *program(Phase phase) const;
  /// Drops the other stages' programs, and leaves their states no room. The result cannot be saved.
  void keepStage(int64_t stage);
  /// The elements of all tensors that are not frozen, in the whole model.
  int64_t trainedParameters() const;
  /// A copy's cost is its bytes. An event has none, nor has anything without `routineCosts`.
  RoutineCost costOf(const Command &command) const;
  /// ceil(maxSequenceLength / kPageSize).
  int64_t pagesPerBatchSlot() const;
  int64_t biasesPerBatchSlot() const;
  /// The sizes of any step of that use are at most these.
  StepSizes largestStep(Use use) const;
  /// Into `stepArrays`, or -1.
  int64_t findStepArray(StepRole role, int32_t group = 0) const;
  int64_t stepArrayBytes(StepRole role, Use use = Use::Serving) const;
  /// From one element of StepRole::Settings to the next.
  int64_t samplingSettingsStride() const {
    return roundUp(samplingSettingsBytes, alignof(SamplingSettings));
  }

  bool operator==(const Artifact &) const = default;
};

std::string serializeArtifact(const Artifact &artifact);

/// Checks every index, size and offset, and the limits in Limits.h.
Status validateArtifact(const Artifact &artifact);

/// Gives each routine that is a kernel problem its launches, from the kernels that this runtime
/// has. Validates the artifact before and after.
Status planRoutines(Artifact &artifact);

/// Checks the magic, version and checksum, brings an older format up to date, and plans.
Result<Artifact> parseArtifact(std::string_view bytes);
Result<Artifact> readArtifact(const std::filesystem::path &path);

} // namespace llmc
