#include "compiler/Driver/Planner.h"

#include "compiler/Driver/MeshSearch.h"
#include "compiler/Transforms/Placement/Shortfall.h"
#include "dialects/Transformer/Transformer.h"
#include "runtime/artifact/Limits.h"

#include <set>

using namespace mlir;

namespace llmc {
namespace {

/// How many meshes are analysed, of those that the model can take.
constexpr size_t kMeshes = 16, kMeshesWithAid = 6, kMeshesOnMoreDevices = 3;
constexpr size_t kEnoughThatFit = 8;

void keepBetter(Plan &best, Plan other) {
  if (cost::isBetter(other, best))
    best = std::move(other);
}

class Search {
public:
  Search(ModuleOp model, const PlanQuestion &question)
      : question_(question), scenario_(question.scenario),
        analyzer_(model, scenario_, cost::Room::ForArtifact),
        capacity_(scenario_.device.memoryBytes), trains_(scenario_.phase == cost::Phase::Train) {
    outline_.layers = cost::countLayers(model);
    model.walk([&](transformer::EmbeddingOp embedding) {
      outline_.hiddenSize = std::max(outline_.hiddenSize, transformer::lastSize(embedding));
    });
  }

  /// Adds the best way to use each of the most promising meshes.
  Status addPlans(CompileOptions options, int64_t devices, size_t meshes,
                  std::vector<Plan> &plans) {
    CompileOptions alone = options;
    alone.mesh = {};
    alone.layout.clear();
    alone.placement = {};
    alone.maxBatch = 1;
    LLMC_ASSIGN(outline_.onOneDevice, analyzer_.report(alone));
    LLMC_ASSIGN(const std::vector<MeshChoice> choices,
                listMeshes(outline_, devices, options.mesh, options.layout,
                           !options.placement.mayOffload()));
    std::set<std::string> refused;
    size_t fitting = 0;
    for (const auto &[mesh, layout] : choices) {
      if (meshes == 0 || fitting == kEnoughThatFit)
        break;
      if (refused.contains(mesh.text()))
        continue;
      options.mesh = mesh;
      options.layout = layout;
      const Plan &plan = plans.emplace_back(tune(options));
      meshes -= plan.isPossible() ? 1 : 0;
      fitting += plan.fits() ? 1 : 0;
      if (!plan.isPossible())
        refused.insert(mesh.text());
    }
    return {};
  }

  /// The least that so many devices would hold between them.
  cost::Count modelBytes() const {
    const cost::Memory &memory = outline_.onOneDevice.memory;
    return memory.weights + memory.gradients + memory.optimizer;
  }

private:
  Plan attempt(const CompileOptions &options) {
    Plan candidate = cost::tryOptions(analyzer_, options);
    candidate.overfillsHost = question_.hostBytes > 0 && candidate.report.ok() &&
                              candidate.report->offloading &&
                              candidate.report->offloading->storeBytes > question_.hostBytes;
    return candidate;
  }

  Plan attemptWithRows(CompileOptions options, int64_t rows) {
    options.maxBatch = rows * options.mesh.replicas();
    return attempt(options);
  }

  int64_t rowsOfReplica(const CompileOptions &options) const {
    return std::min(ceilDiv(scenario_.batch, options.mesh.replicas()),
                    batchLimitOf(scenario_, options));
  }

  /// The fewest rows that take the replica's batch in as few steps as `most` would.
  int64_t evenRows(const CompileOptions &options, int64_t most) const {
    const int64_t all = ceilDiv(scenario_.batch, options.mesh.replicas());
    return ceilDiv(all, ceilDiv(all, std::clamp<int64_t>(most, 1, rowsOfReplica(options))));
  }

  Plan tune(const CompileOptions &options) {
    if (trains_)
      return tuneTraining(options);
    if (options.maxBatch > 0)
      return attempt(options);
    Plan best = attemptWithRows(options, rowsOfReplica(options));
    if (best.isPossible() && !best.fits() && rowsOfReplica(options) > 1) {
      const int64_t most = best.report.ok() ? mostSequencesOf(*best.report).value_or(0) : 0;
      keepBetter(best, attemptWithRows(options, evenRows(options, most / options.mesh.replicas())));
    }
    return best;
  }

  Plan tuneTraining(CompileOptions options) {
    options.maxBatch = options.maxBatch > 0 ? options.maxBatch : options.mesh.replicas();
    const Plan plain = attempt(options);
    Plan best = widened(plain);
    if (!plain.isPossible() || !question_.choosesRecomputation ||
        (plain.fits() && !plain.report->offloading))
      return best;
    options.recomputedLayers = kAllLayers;
    const Plan all = attempt(options);
    keepBetter(best, widened(all));
    if (!all.fits() || !plain.report.ok() || options.placement.mayOffload())
      return best;
    // Each layer saves about as much as any other.
    const cost::Count most = plain.report->memory.total(), least = all.report->memory.total();
    options.recomputedLayers =
        1 + static_cast<int64_t>((most - capacity_) * outline_.layers / (most - least));
    if (options.recomputedLayers < outline_.layers)
      keepBetter(best, attempt(options));
    return best;
  }

  /// With as many rows in a pass as fit, if that is faster than with its one.
  Plan widened(Plan narrow) {
    if (!narrow.fits() || question_.options.maxBatch > 0)
      return narrow;
    const CompileOptions options = narrow.options;
    const cost::Memory &memory = narrow.report->memory;
    int64_t rows = options.mesh.rowsPerPass(scenario_.batch, rowsOfReplica(options));
    // Offloaded weights need room to pass through.
    const int64_t budget =
        options.placement.budgetBytes > 0 ? options.placement.budgetBytes : capacity_;
    const cost::Count room = options.placement.mayOffload()
                                 ? budget / 2
                                 : capacity_ - (memory.total() - memory.activations);
    if (capacity_ > 0)
      rows = static_cast<int64_t>(
          std::min<cost::Count>(rows, room / std::max<cost::Count>(memory.activations, 1)));
    if (rows > 1)
      keepBetter(narrow, attemptWithRows(options, evenRows(options, rows)));
    return narrow;
  }

  const PlanQuestion &question_;
  const cost::Scenario &scenario_;
  cost::Analyzer analyzer_;
  int64_t capacity_;
  bool trains_;
  ModelOutline outline_;
};

/// The options with each means of saving memory that the question leaves open.
std::vector<CompileOptions> aidsFor(const PlanQuestion &question) {
  const CompileOptions &given = question.options;
  std::vector<CompileOptions> aids;
  if (question.mayQuantize && given.training != TrainingKind::Full)
    for (const char *type : {"int8", "int4"})
      aids.emplace_back(given).quantize = type;
  if (question.mayOffload && !given.placement.mayOffload() && given.mesh.stages() == 1)
    aids.emplace_back(given).placement.budgetBytes = question.scenario.device.memoryBytes;
  return aids;
}

} // namespace

int64_t batchLimitOf(const cost::Scenario &scenario, const CompileOptions &options) {
  return scenario.phase == cost::Phase::Train
             ? std::min(limits::kBatch, limits::kLength / options.maxSequenceLength)
             : limits::kBatch;
}

std::optional<int64_t> mostSequencesOf(const cost::Report &report) {
  const cost::Count capacity = report.scenario.device.memoryBytes;
  if (capacity == 0 || report.scenario.phase == cost::Phase::Train || report.offloading)
    return std::nullopt;
  // A prompt's activations are those of one chunk, however many sequences there are.
  const bool decodes = report.scenario.phase == cost::Phase::Decode;
  const int64_t replicas = report.mesh.replicas();
  cost::Count most = limits::kBatch;
  for (const cost::StageCost &stage : report.stages) {
    const cost::Memory &memory = stage.memory;
    const cost::Count growing = memory.cache + (decodes ? stage.stepActivations : 0);
    const cost::Count room = capacity - std::min(capacity, memory.total() - growing);
    most = std::min(most, room * ceilDiv(report.sequencesInFlight, replicas) /
                              std::max<cost::Count>(growing, 1));
  }
  return static_cast<int64_t>(most) * replicas;
}

Result<PlanAnswer> searchPlans(ModuleOp model, const PlanQuestion &question) {
  const cost::Scenario &scenario = question.scenario;
  Search search(model, question);
  PlanAnswer answer;
  std::vector<Plan> &plans = answer.plans;
  LLMC_TRY(search.addPlans(question.options, scenario.devices, kMeshes, plans));
  const cost::Count modelBytes = search.modelBytes();
  const auto suffices = [&](const Plan &plan) {
    return plan.fits() && (scenario.phase == cost::Phase::Train || question.options.maxBatch > 0 ||
                           plan.options.maxBatch >= std::min(scenario.batch, limits::kBatch));
  };
  if (std::ranges::any_of(plans, &Plan::isPossible) && llvm::none_of(plans, suffices))
    for (const CompileOptions &options : aidsFor(question)) {
      std::vector<Plan> aided;
      // A model may lack what a means needs, such as columns that divide into groups.
      const Attempt outcome(model.getContext(), [&] {
        return search.addPlans(options, scenario.devices, kMeshesWithAid, aided);
      });
      // A budget that offloads nothing only repeats a plain plan.
      const bool quantizes = options.quantize != question.options.quantize;
      std::erase_if(aided, [&](const Plan &plan) {
        return !plan.report.ok() || !(quantizes || plan.report->offloading);
      });
      std::ranges::move(aided, std::back_inserter(plans));
    }
  cost::rank(plans);
  // Even plain replicas failed, so the cause is no mesh.
  LLMC_TRY(plans.front().report.status());

  for (int64_t devices = 2 * scenario.devices; !plans.front().fits() && devices <= kMaxRanks;
       devices *= 2) {
    if (modelBytes / devices > cost::Count(scenario.device.memoryBytes))
      continue;
    std::vector<Plan> others;
    if (!search.addPlans(question.options, devices, kMeshesOnMoreDevices, others).ok())
      break;
    cost::rank(others);
    if (others.front().fits()) {
      answer.onMoreDevices = std::move(others.front());
      break;
    }
  }
  return answer;
}

} // namespace llmc
