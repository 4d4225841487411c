#include "tools/llmc/commands/AutoLayout.h"

#include "compiler/Cost/Layouts.h"
#include "compiler/Cost/Report/Summary.h"
#include "compiler/Pipeline/Placement.h"
#include "runtime/base/Quantities.h"
#include "tools/commands/Output.h"
#include "tools/llmc/commands/PlannedDevice.h"

namespace llmc {

Status chooseLayout(mlir::ModuleOp model, const CompileCommand &command, cost::Scenario scenario,
                    CompileOptions &options) {
  const int64_t memoryBytes = scenario.device.memoryBytes;
  scenario.device = limitsForRanking(command.device, options);
  scenario.device.memoryBytes = memoryBytes;
  cost::Analyzer analyzer(model, scenario);
  std::vector<cost::Candidate> candidates = cost::tryLayouts(analyzer, options);
  cost::rank(candidates);
  if (const Result<cost::Report> &first = candidates.front().report;
      first.ok() && !first->fits().value_or(true) && command.recompute == "auto") {
    CompileOptions recomputing = options;
    recomputing.recomputedLayers = kAllLayers;
    candidates = cost::tryLayouts(analyzer, recomputing);
    cost::rank(candidates);
  }
  const cost::Candidate &best = candidates.front();
  LLMC_TRY(best.report.status());
  options.layout = best.layout;
  const std::string needed = describeBytes(best.report->memory.total());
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
  scenario.device = limitsOf(command.device, options);
  // Ranks on the CPU may share a host, so what is free there says nothing about one of them.
  if (const Result<int64_t> capacity = capacityFor(command.device, options);
      capacity.ok() && (options.target.isCuda() || command.device.capacityBytes > 0 ||
                        boundsAllMemory(options.placement)))
    scenario.device.memoryBytes = *capacity;
  return chooseLayout(model, command, scenario, options);
}

} // namespace llmc
