#include "compiler/Driver/AutoLayout.h"
#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Driver/Planner.h"
#include "compiler/Pipeline/Placement.h"
#include "runtime/artifact/Limits.h"
#include "runtime/base/Files.h"
#include "tools/llmc/commands/Options.h"
#include "tools/llmc/commands/OutputFile.h"
#include "tools/llmc/commands/Question.h"

namespace llmc {
namespace {

/// All that a device gets, unless the flag says otherwise.
Status chooseBatch(const cost::Scenario &scenario, CompileOptions &options) {
  LLMC_TRY(checkBatch(scenario, options, options.mesh.replicas()));
  // Without a mesh, the devices are taken for replicas of the one that is reported.
  const Mesh &mesh = options.mesh;
  const int64_t sharers = mesh.ranks() > 1 ? mesh.replicas() : scenario.devices;
  int64_t rows = std::min(ceilDiv(scenario.batch, sharers), batchLimitOf(scenario, options));
  if (scenario.phase == cost::Phase::Train)
    rows = mesh.rowsPerPass(scenario.batch, rows);
  options.maxBatch = options.maxBatch > 0 ? options.maxBatch : rows * mesh.replicas();
  return {};
}

Result<cost::Report> makeReport(Session &session, const FlopsCommand &command) {
  LLMC_ASSIGN(Question question, readQuestion(session, command));
  auto &[module, flags, options, scenario] = question;
  if (const int64_t ranks = options.mesh.ranks(); ranks > 1 && scenario.devices != ranks)
    return fail("--devices is {}, but the mesh has {} ranks", command.devices, ranks);
  LLMC_TRY(chooseBatch(scenario, options));
  scenario.device = limitsOf(flags.device, options);
  // As in a compile, choices are made to fit a budget if there is one.
  cost::Scenario toFit = scenario;
  if (boundsAllMemory(options.placement))
    toFit.device.memoryBytes = options.placement.budgetBytes;
  const mlir::ModuleOp model = *module;
  const int64_t capacity = toFit.device.memoryBytes;
  const Planning planning = planningFor(flags, options.target);
  if (planning.choosesRecomputation && capacity == 0)
    return fail("--recompute auto needs --device NAME or --device-capacity SIZE");
  LLMC_ASSIGN(std::vector<AutoChoice> layouts, rankLayouts(model, planning, toFit, options));

  cost::Analyzer analyzer(model, scenario);
  cost::Report report;
  const auto chooseRecomputation = [&](AutoChoice &choice) -> Status {
    LLMC_ASSIGN(const cost::Recomputation least,
                cost::leastRecomputation(model, choice.options, capacity));
    choice.options.recomputedLayers = least.layers;
    return {};
  };
  const auto analyze = [&](const CompileOptions &chosen) -> Status {
    LLMC_ASSIGN(report, analyzer.report(chosen));
    return {};
  };
  LLMC_TRY(runWithinBudget(model, std::move(layouts), planning, {chooseRecomputation, analyze}));
  return report;
}

/// A report may replace an older one, but no other JSON file, such as a checkpoint's config.
Status checkReportPath(const CompileCommand &flags) {
  const Result<std::string> old = flags.output.ends_with(".json")
                                      ? readFile(flags.output, limits::kArtifactBytes)
                                      : std::string();
  if (old.ok() && old->find("\"model_flops\":") != std::string::npos)
    return {};
  return checkOutput(flags.output, flags.input);
}

} // namespace

Status FlopsCommand::run() const {
  LLMC_TRY(checkReportPath(compile));
  Session session;
  const Result<cost::Report> report = makeReport(session, *this);
  LLMC_TRY(session.explain(report.status()));
  const std::string extension = llvm::StringRef(compile.output).rsplit('.').second.lower();
  const std::string text = cost::write(
      *report, named<cost::Format>(cost::kFormatNames, format.empty() ? extension : format));
  return writeOutput(compile.output, text);
}

} // namespace llmc
