// The stages of a compile, and the options that steer them.
#pragma once

#include "compiler/Target/Architecture.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace llmc {

enum class Stage : uint8_t { Input, Raise, Derive, Shard, Fuse, Schedule, Bucket, Codegen };
inline constexpr std::array<std::string_view, 8> kStageNames = {
    "input", "raise", "derive", "shard", "fuse", "schedule", "bucket", "codegen"};

std::optional<Stage> stageNamed(std::string_view name);

/// A switch changes speed, never the function.
struct FusionSwitches {
  bool rope = true;
  bool biasActivation = true;
  bool projectionMerging = true;
  bool residualNorm = true;
  bool any = true; ///< Off turns off the four above, and all other fusion.
  bool tunedMatmuls = true;
};

inline constexpr int64_t kAllLayers = std::numeric_limits<int64_t>::max();

struct PlacementOptions {
  PlacementPolicy policy = PlacementPolicy::Auto;
  int64_t budgetBytes = 0; ///< 0 is no limit.
  /// By Use: what activations and the cache take of the budget. Compiling finds it out.
  std::array<int64_t, 2> besideBytes = {};
  std::string update = "auto"; ///< Where offloaded state is updated: "auto", "host" or "device".
  std::string device;          ///< A datasheet's name, or empty for one of the target's kind.
  double linkRate = 0, hostRate = 0; ///< In bytes a second, or 0 for usual ones.

  bool mayOffload() const { return policy == PlacementPolicy::Cpu || budgetBytes > 0; }
};

struct CompileOptions {
  Architecture target;
  std::string dataType;   ///< Empty for the model's own.
  std::string quantize;   ///< "int8", "fp8", "int4", or empty.
  std::string cacheCodes; ///< "int8", "fp8", or empty.
  std::vector<TuningRecord> tuning;
  int64_t maxBatch = 0; ///< This and the next are 0 for a default, which prepareModel() fills in.
  int64_t maxSequenceLength = 0;
  int64_t bucketSize = 256;
  std::vector<int64_t> contextBuckets; ///< If there are any, they replace bucketSize.
  int64_t prefillChunk = 0;            ///< 0 for the target's default.
  FusionSwitches fusion;
  TrainingKind training = TrainingKind::None;
  int64_t adapterSlots = 0; ///< For serving. They have the rank and the targets below.
  int64_t loraRank = 8;
  std::vector<std::string> loraTargets; ///< Empty for the query and value projections.
  double loraDropout = 0;
  bool dropout = true;          ///< Off leaves all of it out of the train step.
  int64_t recomputedLayers = 0; ///< The first so many keep only their inputs for the backward pass.
  Mesh mesh;
  std::string layout; ///< A name or a JSON file. Empty for the model's own, or else "tensor".
  PlacementOptions placement;
  /// If set, it gets the pipeline and input of passes that fail or crash, for llmc-opt to repeat.
  std::function<void(std::string)> keepReproducer;
};

/// The sequences in flight on one replica.
inline int64_t batchSlotsOf(const CompileOptions &options) {
  return ceilDiv(options.maxBatch, options.mesh.replicas());
}

void registerDialects(mlir::DialectRegistry &registry);
/// Makes each stage a named pipeline, such as -llmc-fuse, with default options.
void registerPipelines();

void enableReproducers(mlir::PassManager &passes, const CompileOptions &options);

/// Ends with a check of what the stage promises the next.
void addStage(mlir::OpPassManager &passes, Stage stage, const CompileOptions &options);
/// The bucket stage without its memory plan.
void addBucketing(mlir::OpPassManager &passes, const CompileOptions &options);

} // namespace llmc
