#include "compiler/Driver/AutoLayout.h"

#include "compiler/Cost/Layouts.h"
#include "compiler/Cost/Report/Summary.h"
#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Pipeline/Placement.h"
#include "runtime/base/Quantities.h"

namespace llmc {
namespace {

AutoChoice choiceOf(const cost::Candidate &candidate, const CompileOptions &options, bool isBest) {
  AutoChoice choice{options};
  choice.options.layout = candidate.options.layout;
  const Result<cost::Report> &report = candidate.report;
  if (!isBest || !report.ok()) {
    choice.layoutNote =
        fmt::format("layout: {}, to meet --device-memory", candidate.options.layout);
    return choice;
  }
  const std::string needed = describeBytes(report->memory.total());
  if (candidate.fits())
    choice.layoutNote = fmt::format(
        "layout: {}; a step is predicted to take {}, with {} on each rank",
        candidate.options.layout, cost::describeSeconds(report->predictedSeconds()), needed);
  else
    choice.layoutWarning = fmt::format(
        "no layout fits a full batch in {}; taking the smallest, {}, which needs {} on each rank",
        describeBytes(report->scenario.device.memoryBytes), candidate.options.layout, needed);
  return choice;
}

} // namespace

Result<std::vector<AutoChoice>> rankLayouts(mlir::ModuleOp model, const Planning &planning,
                                            cost::Scenario scenario,
                                            const CompileOptions &options) {
  if (options.layout != kAutoLayout)
    return std::vector{AutoChoice{options}};
  const int64_t memoryBytes = scenario.device.memoryBytes;
  scenario.device = limitsForRanking(planning.device, options);
  scenario.device.memoryBytes = memoryBytes;
  cost::Analyzer analyzer(model, scenario);
  std::vector<cost::Candidate> candidates = cost::tryLayouts(analyzer, options);
  cost::rank(candidates);
  if (const cost::Candidate &first = candidates.front();
      first.isPossible() && !first.fits() && planning.choosesRecomputation) {
    CompileOptions recomputing = options;
    recomputing.recomputedLayers = kAllLayers;
    candidates = cost::tryLayouts(analyzer, recomputing);
    cost::rank(candidates);
  }
  std::vector<AutoChoice> choices;
  for (const cost::Candidate &candidate : candidates)
    if (candidate.isPossible())
      choices.push_back(choiceOf(candidate, options, choices.empty()));
  if (choices.empty())
    return candidates.front().report.status();
  return choices;
}

Result<std::vector<AutoChoice>> rankLayouts(mlir::ModuleOp model, const Planning &planning,
                                            const CompileOptions &options) {
  if (options.layout != kAutoLayout)
    return std::vector{AutoChoice{options}};
  cost::Scenario scenario{.phase = options.training == TrainingKind::None ? cost::Phase::Decode
                                                                          : cost::Phase::Train,
                          .batch = options.maxBatch,
                          .length = options.maxSequenceLength};
  scenario.device = limitsOf(planning.device, options);
  // Ranks on the CPU may share a host, so what is free there says nothing about one of them.
  if (const Result<int64_t> capacity = capacityFor(planning, options);
      capacity.ok() && (options.target.isCuda() || planning.device.capacityBytes > 0 ||
                        boundsAllMemory(options.placement)))
    scenario.device.memoryBytes = *capacity;
  return rankLayouts(model, planning, scenario, options);
}

} // namespace llmc
