#include "compiler/Cost/Analyze.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Cost/Offloading.h"
#include "compiler/Cost/Parts.h"
#include "compiler/Cost/Shape.h"
#include "compiler/Cost/Walks.h"
#include "compiler/Pipeline/Placement.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace llmc::cost {
namespace {

constexpr char kUncounted[] = "the model's FLOPs cannot be counted";

StringRef stepOf(Phase phase) {
  constexpr std::array kSteps = {kScore, kPrefill, kDecode, kTrain};
  return kSteps[static_cast<int>(phase)];
}

OwningOpRef<ModuleOp> labelledCopy(ModuleOp model) {
  OwningOpRef<ModuleOp> copy = model.clone();
  labelParts(*copy);
  return copy;
}

/// No code comes of this IR, so it goes without the verifier, which takes much of the time.
Status run(ModuleOp module, const CompileOptions &options,
           function_ref<void(OpPassManager &)> addPasses) {
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  enableReproducers(passes, options);
  addPasses(passes);
  return succeeded(passes.run(module)) ? Status() : fail("the model does not compile");
}

/// Derives the steps, and keeps only `steps` with what they need, which saves most of the time.
Status derive(ModuleOp module, ArrayRef<StringRef> steps, const CompileOptions &options) {
  LLMC_TRY(run(module, options, [&](OpPassManager &passes) {
    addStage(passes, Stage::Raise, options);
    addStage(passes, Stage::Derive, options);
  }));
  llvm::StringSet<> needed = {kUpdate};
  needed.insert_range(steps);
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && needed.contains(function.getName()))
      for (transformer::LayerOp layer : function.getOps<transformer::LayerOp>())
        needed.insert(layer.getCallee());
  for (auto function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!needed.contains(function.getName()))
      function.erase();
  return {};
}

CompileOptions onOneRank(CompileOptions options) {
  options.mesh = {};
  options.layout.clear();
  return options;
}

Status schedule(ModuleOp module, const CompileOptions &options) {
  return run(module, options, [&](OpPassManager &passes) {
    addStage(passes, Stage::Shard, options);
    addStage(passes, Stage::Fuse, options);
    addStage(passes, Stage::Schedule, options);
  });
}

Status plan(ModuleOp module, const CompileOptions &options) {
  return run(module, options,
             [&](OpPassManager &passes) { addStage(passes, Stage::Bucket, options); });
}

/// Work and memory are counted with everything on the device.
Status planResident(ModuleOp module, CompileOptions options) {
  options.placement = {};
  return plan(module, options);
}

/// `scheduled` is as `resident` was before it was planned. Kernels' scratch memory is not known
/// here, so a compile keeps a little less on the device.
Status planPlaced(ModuleOp scheduled, ModuleOp resident, CompileOptions options) {
  if (boundsAllMemory(options.placement)) {
    const Memory least =
        fullestOf(measureMemory(resident, options.target, 1, options.maxSequenceLength));
    options.placement.besideBytes.fill(static_cast<int64_t>(least.activations + least.cache));
  }
  return plan(scheduled, options);
}

Result<int64_t> trainingBytes(ModuleOp model, const CompileOptions &options) {
  const OwningOpRef<ModuleOp> module = model.clone();
  LLMC_TRY(derive(*module, {kTrain}, options));
  LLMC_TRY(schedule(*module, options));
  LLMC_TRY(planResident(*module, options));
  const Memory memory = fullestOf(
      measureMemory(*module, options.target, batchSlotsOf(options), options.maxSequenceLength));
  const PlacementOptions &placement = options.placement;
  const bool capsModel = placement.policy == PlacementPolicy::Const && placement.budgetBytes > 0;
  return static_cast<int64_t>(
      capsModel ? std::min(memory.total(), memory.activations + placement.budgetBytes)
                : memory.total());
}

Report startReport(ModuleOp model, const CompileOptions &options, const Scenario &scenario) {
  constexpr std::string_view kTrainingNames[] = {"", "full", "lora"};
  transformer::ModelOp facts = findModel(model);
  return {.modelName = facts.getName().str(),
          .dataType = std::string(llmc::nameOf(dataTypeOf(facts.getDtype()))),
          .architecture = options.target.name,
          .quantize = options.quantize,
          .training = kTrainingNames[static_cast<int>(options.training)],
          .recomputedLayers = std::min(options.recomputedLayers, countLayers(model)),
          .sequencesInFlight = options.maxBatch,
          .scenario = scenario,
          .mesh = options.mesh};
}

} // namespace

Status Analyzer::countModelOnce(ModuleOp derived, const CompileOptions &options) {
  if (!modelWork_.empty())
    return {};
  const StringRef step = stepOf(scenario_.phase);
  // A mesh may pad the vocabulary, which is no work of the model's.
  OwningOpRef<ModuleOp> whole;
  if (options.mesh.ranks() > 1) {
    whole = labelledCopy(model_);
    LLMC_TRY(derive(*whole, {step}, onOneRank(options)));
  }
  std::vector<Layer> layers;
  Ledger ledger(layers);
  if (failed(countModelWork((whole ? *whole : derived).lookupSymbol<func::FuncOp>(step), scenario_,
                            ledger)))
    return Status::failure(kUncounted);
  modelWork_ = std::move(layers);
  return {};
}

Result<Report> Analyzer::report(const CompileOptions &options) {
  Report report = startReport(model_, options, scenario_);
  const OwningOpRef<ModuleOp> copy = labelledCopy(model_);
  ModuleOp module = *copy;
  Result<DecoderShape> shape = readShape(module);

  const StringRef step = stepOf(scenario_.phase);
  const bool withOthers = room_ == Room::ForArtifact && scenario_.phase != Phase::Train;
  LLMC_TRY(withOthers ? derive(module, {kPrefill, kDecode, kScore}, options)
                      : derive(module, {step}, options));
  if (options.mesh.ranks() > 1)
    report.layout = module->getAttrOfType<StringAttr>(kLayout).str();
  LLMC_TRY(countModelOnce(module, options));
  report.layers = modelWork_;
  Ledger ledger(report.layers);

  LLMC_TRY(schedule(module, options));
  const OwningOpRef<ModuleOp> placed = options.placement.mayOffload() ? module.clone() : ModuleOp();
  LLMC_TRY(planResident(module, options));
  const auto measure = [&] {
    return measureMemory(module, options.target, batchSlotsOf(options), options.maxSequenceLength);
  };
  const std::vector<Memory> stages = measure();
  report.memory = fullestOf(stages);
  if (placed)
    LLMC_TRY(planPlaced(*placed, module, options));
  for (exec::ProgramOp program : llvm::make_early_inc_range(module.getOps<exec::ProgramOp>()))
    if (withOthers && program.getPhase() != step)
      program.erase();
  const std::vector<Memory> ofStep = withOthers ? measure() : stages;
  for (const auto &[memory, own] : llvm::zip_equal(stages, ofStep))
    report.stages.push_back({memory, own.activations});
  if (failed(countExecutedWork(module, /*pads=*/options.target.isCuda(), ledger, report)))
    return Status::failure(kUncounted);
  if (stages.size() == 1)
    addOffloading((placed ? *placed : module).lookupSymbol<exec::ProgramOp>(step), options, report);
  report.estimates = applyFormulas({.scenario = scenario_,
                                    .shape = std::move(shape),
                                    .parameters = report.total().parameters,
                                    .hasExperts = report.parts().contains(Part::Experts),
                                    .hasFrozenWeights = options.training == TrainingKind::Lora});
  return report;
}

Result<Recomputation> leastRecomputation(ModuleOp model, CompileOptions options, int64_t bytes) {
  const auto attempt = [&](int64_t layers) -> Result<Recomputation> {
    options.recomputedLayers = layers;
    LLMC_ASSIGN(const int64_t needed, trainingBytes(model, options));
    return Recomputation{layers, needed};
  };
  LLMC_ASSIGN(Recomputation tooFew, attempt(0));
  if (tooFew.neededBytes <= bytes)
    return tooFew;
  LLMC_ASSIGN(Recomputation enough, attempt(countLayers(model)));
  // Each further layer frees memory, so halving the range finds the edge.
  while (enough.neededBytes <= bytes && enough.layers - tooFew.layers > 1) {
    LLMC_ASSIGN(const Recomputation middle, attempt((tooFew.layers + enough.layers) / 2));
    (middle.neededBytes <= bytes ? enough : tooFew) = middle;
  }
  return enough;
}

int64_t countLayers(ModuleOp model) {
  return llvm::range_size(
      model.lookupSymbol<func::FuncOp>(transformer::kForward).getOps<transformer::LayerOp>());
}

} // namespace llmc::cost
