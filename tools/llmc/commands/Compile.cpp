#include "compiler/Pipeline/Compile.h"
#include "compiler/Analysis/ModelSize.h"
#include "compiler/Cost/Analyze.h"
#include "compiler/Import/Identity.h"
#include "compiler/Pipeline/ModelFile.h"
#include "runtime/base/Quantities.h"
#include "tools/commands/Output.h"
#include "tools/llmc/commands/AutoLayout.h"
#include "tools/llmc/commands/FitBuckets.h"
#include "tools/llmc/commands/MeasuredChoices.h"
#include "tools/llmc/commands/Options.h"
#include "tools/llmc/commands/OutputFile.h"
#include "tools/llmc/commands/PlannedDevice.h"
#include "tools/llmc/commands/Session.h"

namespace llmc {
namespace {

Status fitRecomputation(mlir::ModuleOp module, const CompileCommand &command, AutoChoice &choice) {
  CompileOptions &options = choice.options;
  LLMC_ASSIGN(const int64_t capacity, capacityFor(command.device, options));
  LLMC_ASSIGN(const cost::Recomputation least, cost::leastRecomputation(module, options, capacity));
  // What does not fit even so is for placement to move, or to refuse.
  if (least.neededBytes > capacity && options.placement.mayOffload() &&
      options.placement.policy != PlacementPolicy::Const) {
    choice.recomputationNote = fmt::format("layers recomputed: {}, which is all", least.layers);
    options.recomputedLayers = least.layers;
    return {};
  }
  if (least.neededBytes > capacity)
    return fail(
        "a train step needs {}B ({}) with every layer recomputed, and the limit is {}; lower "
        "--max-batch or --max-seq-len{}",
        least.neededBytes, describeBytes(least.neededBytes), describeBytes(capacity),
        options.training == TrainingKind::Full ? ", or use --train lora" : "");
  choice.recomputationNote =
      fmt::format("layers recomputed: {}; a train step needs {} of {}", least.layers,
                  describeBytes(least.neededBytes), describeBytes(capacity));
  options.recomputedLayers = least.layers;
  return {};
}

Result<std::optional<Stage>> lastStageOf(const CompileCommand &command) {
  if (command.compileTo.empty())
    return std::optional<Stage>();
  const auto *name = std::ranges::find(kStageNames, command.compileTo);
  if (name == kStageNames.end())
    return fail("unknown stage '{}'; choose from {}", command.compileTo,
                llvm::join(kStageNames, ", "));
  return std::optional(static_cast<Stage>(name - kStageNames.begin()));
}

/// Its name is easily taken for that of the budget.
void warnOfIdleCapacity(const CompileCommand &command) {
  if (command.device.capacityBytes > 0 && command.recompute != "auto" &&
      command.layout != kAutoLayout && command.budgetPercent == 0)
    printWarning("--device-capacity counts only for --recompute auto, --layout auto and a share in "
                 "--device-memory; the budget is --device-memory");
}

Status compile(Session &session, const CompileCommand &command) {
  const std::string output =
      command.output.empty() && command.compileTo.empty() ? "model.llmc" : command.output;
  LLMC_TRY(checkOutput(output, command.input));
  if (std::error_code ignored;
      !command.weights.empty() && !std::filesystem::exists(command.weights, ignored))
    return fail("--weights {} does not exist", command.weights);
  LLMC_ASSIGN(const std::optional<Stage> lastStage, lastStageOf(command));
  LLMC_ASSIGN(CompileOptions options, optionsFor(command));
  warnOfIdleCapacity(command);
  LLMC_ASSIGN(options.tuning, loadMeasuredChoices(command.tuningFile));
  LLMC_ASSIGN(const auto module,
              session.load(command.input, command.randomWeights || !command.weights.empty()));
  const mlir::OwningOpRef<mlir::ModuleOp> given = (*module).clone();
  if (!command.weights.empty())
    setCheckpointPath(*module, command.weights);
  LLMC_TRY(prepareModel(*module, options));
  LLMC_ASSIGN(ModelIdentity identity,
              identifyModel(*given, command.weights, command.randomWeights));
  if (!command.bucketsFrom.empty())
    LLMC_TRY(
        fitBuckets({command.bucketsFrom, checkpointOf(*module).absolutePath,
                    measureModel(*module).vocabulary, command.maxBuckets, command.templateFile},
                   options));
  LLMC_ASSIGN(std::vector<AutoChoice> layouts, rankLayouts(*module, command, options));

  Artifact artifact;
  mlir::OwningOpRef<mlir::ModuleOp> compiled;
  BudgetedWork work{.run = [&](CompileOptions chosen) -> Status {
    compiled = (*module).clone();
    if (lastStage) {
      LLMC_TRY(measureMemoryBesideModel(*compiled, chosen));
      return runStages(*compiled, Stage::Raise, *lastStage, chosen);
    }
    LLMC_ASSIGN(artifact, compilePrepared(*compiled, chosen));
    return {};
  }};
  if (command.recompute == "auto")
    work.chooseRecomputation = [&](AutoChoice &choice) {
      return fitRecomputation(*module, command, choice);
    };
  LLMC_ASSIGN(options, runWithinBudget(*module, std::move(layouts), work));
  if (lastStage)
    return writeOutput(output, printModel(*compiled, fileOf(output)));

  noteMeasuredChoices(command.tuningFile, options.tuning, artifact);
  artifact.randomWeights = command.randomWeights;
  artifact.source = std::move(identity.source);
  artifact.modelHash = identity.hash;
  artifact.checkpoint.config = std::move(identity.config);
  artifact.checkpoint.departsFromConfig = identity.departsFromConfig;
  artifact.checkpoint.relativePath =
      relativeCheckpointPath(artifact.checkpoint.absolutePath, output);
  const std::string bytes = serializeArtifact(artifact);
  // The format has limits of its own. It is better to hear of them now than when loading.
  LLMC_TRY(parseArtifact(bytes).status().within("the model does not fit an artifact"));
  return writeOutput(output, bytes);
}

} // namespace

Status CompileCommand::run() const {
  Session session;
  return session.explain(compile(session, *this));
}

} // namespace llmc
