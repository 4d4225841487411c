#include "tools/report/Inspect.h"

#include "runtime/artifact/MemoryPlan.h"
#include "runtime/base/Printable.h"
#include "runtime/report/Scope.h"
#include "tools/cli/terminal/Output.h"
#include "tools/report/CollectiveReport.h"
#include "tools/report/StepMemory.h"
#include "tools/report/StepOutline.h"

#include <nlohmann/json.hpp>

namespace llmc {
namespace {

using Report = nlohmann::ordered_json;

Report bucketsOf(const Artifact &artifact) {
  Report buckets = Report::object();
  for (const Program &program : artifact.programs)
    buckets[std::string(nameOf(program.phase))] = {
        {"tokens", program.phase == Phase::Decode ? program.sequenceBuckets : program.tokenBuckets},
        {"sequences", program.sequenceBuckets},
        {"context", program.contextBuckets}};
  return buckets;
}

Report memoryOf(const MemoryPlan &plan) {
  return {{"arena_bytes", plan.arenaBytes},
          {"host_arena_bytes", plan.hostArenaBytes},
          {"step_buffer_bytes", plan.stepArrays.bytes + plan.counters.bytes},
          {"cache_page_bytes", plan.cachePageBytes},
          {"least_cache_pages", plan.leastCachePages},
          {"most_cache_pages", plan.mostCachePages},
          {"least_device_bytes", plan.deviceBytes(plan.leastCachePages)}};
}

Report statesOf(const MemoryPlan &plan) {
  Report states = Report::array();
  for (const MemoryPlan::StatePool &pool : plan.statePools)
    states.push_back({{"kind", nameOf(pool.group.kind)},
                      {"window", pool.group.window > 0 ? Report(pool.group.window) : Report()},
                      {"page_bytes", pool.pageBytes},
                      {"full_batch_pages", plan.pagesOf(pool, plan.mostCachePages)}});
  return states;
}

Report trainingOf(const Artifact &artifact, const MemoryPlan &plan) {
  const Training &training = artifact.training;
  return {{"kind", training.kind == TrainingKind::Lora ? "lora" : "full"},
          {"lora_rank", training.loraRank},
          {"lora_targets", training.loraTargets},
          {"recompute", training.recompute},
          {"trained_parameters", artifact.trainedParameters()},
          {"state_bytes", plan.stateBytes()},
          {"arena_bytes", plan.arenaBytes},
          {"device_bytes", plan.deviceBytes(0)}};
}

Report placementOf(const Placement &placement, const StepMemory &memory) {
  const Offload *offload = memory.offload;
  return {{"policy", kPlacementNames[static_cast<int>(placement.policy)]},
          {"budget_bytes", placement.budgetBytes > 0 ? Report(placement.budgetBytes) : Report()},
          {"model_bytes_on_device", memory.modelBytes},
          {"pool_bytes", offload ? offload->poolBytes : 0},
          {"store_bytes", offload ? offload->storeBytes : 0},
          {"chunk_bytes", offload ? offload->chunkBytes : 0},
          {"bytes_to_device", memory.bytesToDevice},
          {"bytes_from_device", memory.bytesFromDevice},
          {"host_share_of_update", memory.hostShareOfUpdate},
          {"predicted_step_s", offload ? Report(offload->predictedSeconds) : Report()},
          {"memory_over_step", memory.profile}};
}

Report stepOf(const StepOutline &outline) {
  Report groups = Report::array();
  for (const StepOutline::Group &group : outline.groups) {
    Report commands = Report::array();
    for (const StepOutline::Entry &entry : group.entries)
      commands.push_back(
          {{"scope", entry.scope}, {"name", entry.name}, {"kernels", entry.kernels}});
    groups.push_back({{"scope", group.stem}, {"layers", group.layers}, {"commands", commands}});
  }
  return groups;
}

Report routinesOf(const Artifact &artifact) {
  Report routines = Report::array();
  for (const Routine &routine : artifact.routines) {
    Report variants = Report::array();
    for (const Variant &variant : routine.variants)
      variants.push_back(
          {{"max_rows", variant.maxRows == kUnbounded ? Report() : Report(variant.maxRows)},
           {"decode_only", variant.decodeOnly},
           {"kernels", kernelsOf(variant)}});
    routines.push_back({{"name", routine.name},
                        {"problem", routine.problem.empty() ? Report() : Report(routine.problem)},
                        {"variants", variants}});
  }
  return routines;
}

Report tunableProblemsOf(const Artifact &artifact) {
  Report problems = Report::array();
  for (const TunableProblem &problem : artifact.tunableProblems)
    problems.push_back(
        {{"problem", problem.text}, {"max_rows", problem.maxRows}, {"tuned", problem.tuned}});
  return problems;
}

Report fusionsOf(const Artifact &artifact) {
  Report fusions = Report::array();
  for (const FusionNote &note : artifact.fusions)
    fusions.push_back({{"kind", note.kind},
                       {"scope", note.scope},
                       {"fused", note.fused},
                       {"detail", note.detail}});
  return fusions;
}

} // namespace

DataType cacheTypeOf(const Artifact &artifact) {
  const auto found = std::ranges::find_if(artifact.states, isQuantized, &StateBuffer::type);
  return found != artifact.states.end() ? found->type : artifact.dataType;
}

std::optional<DataType> quantizedTypeOf(const Artifact &artifact) {
  using enum DataType;
  for (const DataType type : {I4, F4, I5, I6, F8, I8})
    if (std::ranges::count(artifact.weights, type, &Weight::type) > 0)
      return type;
  return std::nullopt;
}

std::vector<int64_t> firstLayersOf(const Artifact &artifact) {
  std::vector<int64_t> layers;
  for (const Program &program : artifact.programs)
    for (const Command &command : program.commands)
      if (const std::optional<int64_t> layer = splitScope(command.scope).layer;
          layer && program.phase == Phase::Decode) {
        layers.push_back(*layer);
        break;
      }
  return layers;
}

std::string describeAsJson(const Artifact &artifact) {
  const Program *decode = artifact.program(Phase::Decode);
  const StepOutline outline = outlineLargestStep(artifact);
  const MemoryPlan plan(fullestStage(artifact, Use::Serving));
  const bool trains = artifact.training.kind != TrainingKind::None;
  const Use use = trains ? Use::Training : Use::Serving;
  const MemoryPlan stepPlan(fullestStage(artifact, use), use);
  const StepMemory stepMemory(artifact);
  int64_t weightBytes = 0;
  for (size_t index = 0; index < artifact.weights.size(); ++index)
    weightBytes += stepPlan.usedWeights[index] ? artifact.weights[index].bytes() : 0;

  const std::optional<DataType> quantized = quantizedTypeOf(artifact);
  const Report report = {
      {"model", artifact.modelName},
      {"target", artifact.target == Target::Cuda ? "cuda" : "cpu"},
      {"architecture", artifact.architecture},
      {"triple", artifact.triple},
      {"flags", artifact.flags},
      {"dtype", nameOf(artifact.dataType)},
      {"quantize", quantized ? Report(nameOf(*quantized)) : Report()},
      {"cache_dtype", nameOf(cacheTypeOf(artifact))},
      {"parameters", artifact.parameters},
      {"vocabulary", artifact.vocabulary},
      {"mesh", artifact.mesh.text()},
      {"ranks", artifact.mesh.ranks()},
      {"layout", artifact.layout},
      {"first_layers", firstLayersOf(artifact)},
      {"max_batch", artifact.maxBatch * artifact.mesh.replicas()},
      {"max_seq_len", artifact.maxSequenceLength},
      {"checkpoint", artifact.checkpoint.absolutePath},
      {"random_weights", artifact.randomWeights},
      {"dispatches", outline.launches},
      {"collectives", describeCollectives(artifact)},
      {"placement_bytes", stepMemory.bytesToDevice},
      {"placement", placementOf(artifact.placement, stepMemory)},
      {"length_buckets", decode ? decode->contextBuckets : std::vector<int64_t>()},
      {"weight_bytes_per_rank", weightBytes},
      {"streamed_weight_bytes", artifact.streamedWeightBytes},
      {"buckets", bucketsOf(artifact)},
      {"memory", memoryOf(plan)},
      {"states", statesOf(plan)},
      {"training", trains ? trainingOf(artifact, stepPlan) : Report()},
      {trains ? "train_step" : "decode_step", stepOf(outline)},
      {"routines", routinesOf(artifact)},
      {"tunable_problems", tunableProblemsOf(artifact)},
      {"fusions", fusionsOf(artifact)}};
  // Paths and names need not be UTF-8.
  return printableJson(report.dump(-1, ' ', false, Report::error_handler_t::replace)) + "\n";
}

Status inspect(const InspectOptions &options) {
  LLMC_ASSIGN(const Artifact contents, readArtifact(options.artifact));
  printResult(options.json ? describeAsJson(contents) : describeAsText(contents));
  return {};
}

} // namespace llmc
