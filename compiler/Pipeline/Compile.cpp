#include "compiler/Pipeline/Compile.h"

#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Analysis/StoredTensors.h"
#include "compiler/Cost/Counts/ModelSize.h"
#include "compiler/Pipeline/Placement.h"
#include "compiler/Pipeline/StoredEncodings.h"
#include "compiler/Target/ArtifactBuilder.h"
#include "compiler/Transforms/Derive/Dropout.h"

using namespace mlir;

namespace llmc {
namespace {

/// Longer sequences cost nothing until they come, but make the block table and scratch larger.
constexpr int64_t kDefaultBatch = 16, kDefaultLength = 8192;
/// A train step keeps activations for the product of these two.
constexpr int64_t kDefaultTrainingBatch = 4, kDefaultTrainingLength = 1024;

Status checkQuantization(const CompileOptions &options) {
  if (!options.quantize.empty() && options.training == TrainingKind::Full)
    return fail(
        "--quantize cannot be used with --train full, which needs the weights unrounded; use "
        "--train lora, or compile the trained model with --quantize");
  if (options.quantize == "fp8" && options.target.computeCapability < 90)
    return fail("--quantize fp8 needs sm_90 or later, not {}; use --quantize int8",
                options.target.name);
  return {};
}

/// The most positions for which every rotation keeps its first frequencies.
int64_t shortLengthOf(ModuleOp module) {
  int64_t least = INT64_MAX;
  module.walk([&](transformer::RotaryAnglesOp angles) {
    least = std::min<int64_t>(least, angles.getShortLength().value_or(least));
  });
  return least;
}

/// A sequence cannot change them as it grows, since its cached keys are already rotated.
void chooseFrequencies(ModuleOp module, int64_t length) {
  module.walk([&](transformer::RotaryAnglesOp angles) {
    if (std::cmp_greater(length, angles.getShortLength().value_or(length)))
      angles.setFrequenciesAttr(angles.getLongFrequenciesAttr());
  });
}

std::vector<std::string> zeroCentredGainsOf(ModuleOp module) {
  const auto addsOne = [](Operation *user) {
    auto norm = dyn_cast<transformer::RmsNormOp>(user);
    return norm && norm.getUnitOffset();
  };
  std::vector<std::string> names;
  for (const TensorRead &read :
       tensorsReadBy(module.lookupSymbol<func::FuncOp>(transformer::kForward)))
    if (llvm::any_of(read.weight->getUsers(), addsOne))
      names.push_back(read.storedName);
  return names;
}

/// Needs the derived steps.
Training describeTraining(ModuleOp module, const CompileOptions &options) {
  Training training{.kind = options.training, .recompute = options.recomputedLayers > 0};
  if (options.training == TrainingKind::None)
    return training;
  if (options.training == TrainingKind::Lora) {
    training.loraRank = options.loraRank;
    training.loraDropout = options.dropout ? options.loraDropout : 0;
    const auto targets = module->getAttrOfType<ArrayAttr>(kLoraTargets);
    for (const StringRef target : targets.getAsValueRange<StringAttr>())
      training.loraTargets.emplace_back(target);
  }
  training.dropout = describeNoise(module);
  module.walk([&](transformer::RouteOp route) {
    if (const FloatAttr weight = route.getBalanceAttr()) {
      training.balance = weight.getValueAsDouble();
      training.balancedExperts = transformer::lastSize(route.getLogits());
    }
  });
  const TokenCost cost = stepCost(module.lookupSymbol<func::FuncOp>(kTrain));
  training.modelFlopsPerToken = cost.matrixFlops;
  training.attentionFlopsPerPair = cost.flopsPerVisibleToken;
  return training;
}

Status shard(ModuleOp module, const CompileOptions &options, Artifact &artifact) {
  const auto decodeFlops = [&] {
    return std::max<double>(1, stepCost(module.lookupSymbol<func::FuncOp>(kDecode)).matrixFlops);
  };
  const double wholeFlops = decodeFlops();
  LLMC_TRY(runStages(module, Stage::Shard, Stage::Shard, options));
  if (options.mesh.ranks() == 1)
    return {};
  artifact.mesh = options.mesh;
  artifact.layout = module->getAttrOfType<StringAttr>(kLayout).str();
  // A rank reads the weights of the matmuls that it does.
  artifact.streamedWeightBytes =
      std::llround(static_cast<double>(artifact.streamedWeightBytes) * decodeFlops() / wholeFlops) /
      options.mesh.stages();
  return {};
}

} // namespace

CheckpointReference checkpointOf(ModuleOp module) {
  CheckpointReference reference;
  for (auto checkpoint : module.getOps<transformer::CheckpointOp>()) {
    reference.absolutePath = checkpoint.getPath().value_or("");
    reference.optionalPrefix = checkpoint.getOptionalPrefix().value_or("");
    reference.config = checkpoint.getConfig().value_or("");
    if (const ArrayAttr ignored = checkpoint.getIgnoredAttr())
      for (const StringRef suffix : ignored.getAsValueRange<StringAttr>())
        reference.ignoredSuffixes.emplace_back(suffix);
    if (const DictionaryAttr ties = checkpoint.getTiesAttr())
      for (const NamedAttribute tie : ties)
        reference.ties.emplace_back(tie.getName().str(), cast<StringAttr>(tie.getValue()).str());
  }
  return reference;
}

Status prepareModel(ModuleOp module, CompileOptions &options) {
  // Gradients underflow in f16 unless the loss is scaled, and bf16 needs no such care.
  const bool trains = options.training != TrainingKind::None;
  if (trains && options.dataType == "f16")
    return fail("--train takes --dtype bf16 or f32, not f16");
  LLMC_TRY(checkQuantization(options));
  if (options.mesh.stages() > 1 && options.placement.mayOffload())
    return fail("a mesh with stages keeps each stage on its device; drop --device-memory and "
                "--placement, and add stages if it does not fit");
  if (transformer::ModelOp model = findModel(module); trains && model && model.getDtype().isF16())
    model.setDtype(BFloat16Type::get(module.getContext()));
  LLMC_TRY(runStages(module, Stage::Input, Stage::Input, options));
  // Full training starts from the numbers that the codes stand for.
  if (options.training != TrainingKind::Full)
    noteStoredEncodings(module, checkpointOf(module));
  transformer::ModelOp model = findModel(module);
  options.dataType = nameOf(dataTypeOf(model.getDtype()));
  const int64_t positions = std::min<int64_t>(model.getMaxPositions(), transformer::kMaxAxisSize);
  if (options.maxBatch == 0)
    options.maxBatch = (trains ? kDefaultTrainingBatch : kDefaultBatch) * options.mesh.replicas();
  if (options.maxSequenceLength == 0)
    options.maxSequenceLength = std::min(
        {positions, shortLengthOf(module), trains ? kDefaultTrainingLength : kDefaultLength});
  chooseFrequencies(module, options.maxSequenceLength);
  if (options.maxSequenceLength > positions)
    return fail("--max-seq-len is {}, but the model has {} positions", options.maxSequenceLength,
                positions);
  return {};
}

Status runStages(ModuleOp module, Stage first, Stage last, const CompileOptions &options) {
  PassManager passes(module.getContext());
  enableReproducers(passes, options);
  for (auto stage = static_cast<int>(first); stage <= static_cast<int>(last); ++stage)
    addStage(passes, static_cast<Stage>(stage), options);
  return succeeded(passes.run(module)) ? Status() : fail("the model does not compile");
}

namespace {

Result<Artifact> compileOnce(ModuleOp module, const CompileOptions &options) {
  transformer::ModelOp model = findModel(module);
  const ModelSize size = measureModel(module);
  Artifact artifact{.modelName = model.getName().str(),
                    .target = options.target.isCuda() ? Target::Cuda : Target::Cpu,
                    .architecture = options.target.name,
                    .dataType = dataTypeOf(model.getDtype()),
                    .vocabulary = size.vocabulary,
                    .maxBatch = batchSlotsOf(options),
                    .maxSequenceLength = options.maxSequenceLength,
                    .parameters = size.parameters,
                    .checkpoint = checkpointOf(module),
                    .triple = options.target.triple()};

  artifact.cacheCodes = options.cacheCodes;
  if (options.training == TrainingKind::Full)
    artifact.checkpoint.zeroCentredGains = zeroCentredGainsOf(module);

  LLMC_TRY(runStages(module, Stage::Raise, Stage::Raise, options));
  // Only now is it known which matrices are quantized.
  artifact.streamedWeightBytes = measureModel(module).streamedWeightBytes;
  LLMC_TRY(runStages(module, Stage::Derive, Stage::Derive, options));
  artifact.training = describeTraining(module, options);
  LLMC_TRY(shard(module, options, artifact));
  LLMC_TRY(runStages(module, Stage::Fuse, Stage::Codegen, options));
  artifact.fusions = fusionNotes(module);
  const Joining joining = !options.fusion.any           ? Joining::None
                          : options.fusion.residualNorm ? Joining::All
                                                        : Joining::OptimizerOnly;
  LLMC_TRY(addRoutines(module, options.target, joining, options.tuning, artifact));
  artifact.placement = {options.placement.policy, options.placement.budgetBytes};
  addPrograms(module, artifact);
  LLMC_TRY(planRoutines(artifact).within("the model does not fit an artifact"));
  return artifact;
}

Result<Artifact> compileCopy(ModuleOp module, const CompileOptions &options) {
  const OwningOpRef<ModuleOp> copy = module.clone();
  return compileOnce(*copy, options);
}

} // namespace

Status measureMemoryBesideModel(ModuleOp module, CompileOptions &options) {
  if (!boundsAllMemory(options.placement))
    return {};
  // Kernels' scratch memory is known only once they are planned.
  CompileOptions resident = options;
  resident.placement = {};
  LLMC_ASSIGN(const Artifact artifact, compileCopy(module, resident));
  noteMemoryBesideModel(artifact, options.placement);
  return {};
}

Result<Artifact> compilePrepared(ModuleOp module, const CompileOptions &options) {
  if (!boundsAllMemory(options.placement))
    return compileOnce(module, options);
  CompileOptions fitted = options;
  LLMC_TRY(measureMemoryBesideModel(module, fitted));
  // Offloading may change the arena a little. Each further round leaves more room for it.
  while (true) {
    LLMC_ASSIGN(Artifact artifact, compileCopy(module, fitted));
    if (!noteMemoryBesideModel(artifact, fitted.placement) || fitsBudget(artifact))
      return artifact;
  }
}

} // namespace llmc
