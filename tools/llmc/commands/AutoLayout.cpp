#include "tools/llmc/commands/AutoLayout.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Layouts.h"
#include "compiler/Cost/Report/Summary.h"
#include "runtime/format/MemoryPlan.h"
#include "tools/commands/Output.h"
#include "tools/llmc/commands/Options.h"

namespace llmc {
namespace {

/// A few cores for each rank, and MPI through shared memory.
constexpr Roofline kTypicalCpu{.flopsPerSecond = 200e9, .bytesPerSecond = 20e9};
constexpr cost::Interconnect kTypicalMpi{
    .bytesPerSecond = 5e9, .latency = 5e-6, .ranksPerHost = kMaxRanks};

} // namespace

Status chooseLayout(mlir::ModuleOp model, const CompileCommand &command, cost::Scenario scenario,
                    CompileOptions &options) {
  if (!scenario.device.roofline.isKnown())
    scenario.device.roofline = kTypicalCpu;
  if (scenario.device.interconnect.bytesPerSecond == 0)
    scenario.device.interconnect = kTypicalMpi;
  std::vector<cost::Candidate> candidates = cost::tryLayouts(model, options, scenario);
  cost::rank(candidates);
  if (const Result<cost::Report> &first = candidates.front().report;
      first.ok() && !first->fits().value_or(true) && scenario.phase == cost::Phase::Train &&
      command.recompute == "auto") {
    CompileOptions recomputing = options;
    recomputing.recomputedLayers = kAllLayers;
    candidates = cost::tryLayouts(model, recomputing, scenario);
    cost::rank(candidates);
  }
  const cost::Candidate &best = candidates.front();
  LLMC_TRY(best.report.status());
  options.layout = best.layout;
  const std::string needed = describeBytes(static_cast<int64_t>(best.report->memory.total()));
  if (best.report->fits().value_or(true))
    fmt::print(stderr, "layout: {}; a step is predicted to take {}, with {} on each rank\n",
               best.layout, cost::describeSeconds(best.report->predictedSeconds()), needed);
  else
    printWarning(fmt::format("no layout fits a full batch in {}; taking the smallest, {}, which "
                             "needs {} on each rank",
                             describeBytes(scenario.device.memoryBytes), best.layout, needed));
  return {};
}

Status chooseLayout(mlir::ModuleOp model, const CompileCommand &command, CompileOptions &options) {
  cost::Scenario scenario{.phase = options.training == TrainingKind::None ? cost::Phase::Decode
                                                                          : cost::Phase::Train,
                          .batch = options.maxBatch,
                          .length = options.maxSequenceLength};
  if (const Datasheet *named = datasheetNamed(command.device); named || options.target.isCuda())
    scenario.device = cost::limitsOf(named ? *named : *datasheetNamed(kDefaultDevice),
                                     findModel(model).getDtype().isF32());
  // Ranks on the CPU may share a host, so only a GPU's own memory says what fits.
  if (const Result<int64_t> capacity = capacityFor(command, options.target);
      capacity.ok() && (options.target.isCuda() || command.deviceCapacity > 0))
    scenario.device.memoryBytes = *capacity;
  return chooseLayout(model, command, scenario, options);
}

} // namespace llmc
