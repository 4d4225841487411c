#include "compiler/Driver/Driver.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/WorkloadBuckets.h"
#include "compiler/Cost/Counts/ModelSize.h"
#include "compiler/Driver/AutoLayout.h"
#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Import/Identity.h"
#include "compiler/Pipeline/Compile.h"
#include "compiler/Pipeline/ModelFile.h"
#include "runtime/base/Quantities.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace llmc {
namespace {

std::string describePadding(std::span<const int64_t> steps, std::span<const int64_t> buckets) {
  int64_t live = 0;
  for (int64_t length = 0; length < std::ssize(steps); ++length)
    live += steps[length] * length;
  const int64_t padding = paddedPositions(steps, buckets);
  return fmt::format("padding of {} positions on {} ({:.1f}%)", padding, live,
                     live > 0 ? 100.0 * padding / live : 0.0);
}

Status fitBuckets(ModuleOp module, CompileJob &job) {
  const int64_t maxLength = job.options.maxSequenceLength;
  LLMC_ASSIGN(const std::vector<int64_t> steps,
              job.countDecodeSteps(
                  {checkpointOf(module).absolutePath, measureModel(module).vocabulary, maxLength}));
  const auto &fitted = job.options.contextBuckets = bestBuckets(steps, job.maxBuckets);

  const auto even = evenBuckets(ceilDiv(maxLength, job.maxBuckets), maxLength);
  job.planning.tell(fmt::format("before, {} evenly spaced buckets: {}", even.size(),
                                describePadding(steps, even)));
  job.planning.tell(
      fmt::format("after, buckets {}: {}", fmt::join(fitted, " "), describePadding(steps, fitted)));
  return {};
}

Status fitRecomputation(ModuleOp module, const Planning &planning, AutoChoice &choice) {
  CompileOptions &options = choice.options;
  LLMC_ASSIGN(const int64_t capacity, capacityFor(planning, options));
  LLMC_ASSIGN(const cost::Recomputation least, cost::leastRecomputation(module, options, capacity));
  options.recomputedLayers = least.layers;
  if (least.neededBytes <= capacity) {
    choice.recomputationNote =
        fmt::format("layers recomputed: {}; a train step needs {} of {}", least.layers,
                    describeBytes(least.neededBytes), describeBytes(capacity));
    return {};
  }
  // What does not fit even so is for placement to move, or to refuse.
  if (options.placement.mayOffload() && options.placement.policy != PlacementPolicy::Const) {
    choice.recomputationNote = fmt::format("layers recomputed: {}, which is all", least.layers);
    return {};
  }
  return fail("a train step needs {}B ({}) with every layer recomputed, and the limit is {}; lower "
              "--max-batch or --max-seq-len{}",
              least.neededBytes, describeBytes(least.neededBytes), describeBytes(capacity),
              options.training == TrainingKind::Full ? ", or use --train lora" : "");
}

/// Gets a copy of the model that has passed the input stage, and a candidate for the options.
using Finish = function_ref<Status(OwningOpRef<ModuleOp>, CompileOptions)>;

/// Makes the driver's choices. The last call of `finish` is the one that stands.
Result<ModelIdentity> drive(ModuleOp model, CompileJob &job, Finish finish) {
  const OwningOpRef<ModuleOp> module = model.clone();
  if (!job.weights.empty())
    setCheckpointPath(*module, job.weights);
  LLMC_TRY(prepareModel(*module, job.options));
  const OwningOpRef<ModuleOp> asGiven = model.clone();
  LLMC_ASSIGN(ModelIdentity identity, identifyModel(*asGiven, job.weights, job.randomWeights));
  if (job.countDecodeSteps)
    LLMC_TRY(fitBuckets(*module, job));
  LLMC_ASSIGN(std::vector<AutoChoice> layouts, rankLayouts(*module, job.planning, job.options));

  const BudgetedWork work{
      .chooseRecomputation =
          [&](AutoChoice &choice) { return fitRecomputation(*module, job.planning, choice); },
      .run = [&](const CompileOptions &chosen) { return finish((*module).clone(), chosen); }};
  LLMC_TRY(runWithinBudget(*module, std::move(layouts), job.planning, work));
  return identity;
}

/// Passes keep scopes in locations, which are not printed. An op in a fusion region shows its scope
/// only if the region has another.
void showScopes(ModuleOp module) {
  module.walk([](Operation *op) {
    const StringRef scope = scopeOf(op);
    const bool computes = !op->hasTrait<OpTrait::IsTerminator>() && !op->hasTrait<BufferSource>();
    if (computes && !scope.empty() && scope != scopeOf(op->getParentOp()))
      op->setAttr(transformer::kScopeAttribute, StringAttr::get(op->getContext(), scope));
  });
}

} // namespace

Result<Artifact> compileModel(ModuleOp model, CompileJob job) {
  Artifact artifact;
  const auto finish = [&](OwningOpRef<ModuleOp> module, const CompileOptions &options) -> Status {
    LLMC_ASSIGN(artifact, compilePrepared(*module, options));
    return {};
  };
  LLMC_ASSIGN(ModelIdentity identity, drive(model, job, finish));
  artifact.randomWeights = job.randomWeights;
  artifact.source = std::move(identity.source);
  artifact.modelHash = identity.hash;
  artifact.checkpoint.config = std::move(identity.config);
  artifact.checkpoint.departsFromConfig = identity.departsFromConfig;
  return artifact;
}

Result<OwningOpRef<ModuleOp>> compileToStage(ModuleOp model, CompileJob job, Stage last) {
  OwningOpRef<ModuleOp> result;
  const auto finish = [&](OwningOpRef<ModuleOp> module, CompileOptions options) {
    result = std::move(module);
    LLMC_TRY(measureMemoryBesideModel(*result, options));
    return runStages(*result, Stage::Raise, last, options);
  };
  LLMC_TRY(drive(model, job, finish).status());
  // From then on, routines are shared between scopes, and each dispatch names its own.
  if (last < Stage::Schedule)
    showScopes(*result);
  return result;
}

} // namespace llmc
