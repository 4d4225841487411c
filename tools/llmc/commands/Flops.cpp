#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Layouts.h"
#include "compiler/Driver/AutoLayout.h"
#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Pipeline/Compile.h"
#include "compiler/Pipeline/ModelFile.h"
#include "compiler/Pipeline/Placement.h"
#include "runtime/artifact/Limits.h"
#include "runtime/base/Files.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/commands/Options.h"
#include "tools/llmc/commands/OutputFile.h"
#include "tools/llmc/commands/Session.h"

namespace llmc {
namespace {

constexpr int64_t kDefaultLength = 2048;

/// The first value, for a name that is not listed.
template <typename Enum, size_t N>
Enum named(const std::array<std::string_view, N> &names, std::string_view name) {
  return static_cast<Enum>((std::ranges::find(names, name) - names.begin()) % N);
}

/// The flags of the compile that the report is about.
CompileCommand compileFlags(const FlopsCommand &command, bool trains) {
  CompileCommand flags = command.compile;
  if (!trains) {
    if (!flags.train.empty() || flags.loraRank > 0 || !flags.loraTargets.empty() ||
        flags.recomputes() || flags.steersUpdate())
      printWarning("the flags of training count only in --phase train");
    flags.train = flags.recompute = flags.offloadedUpdate = "";
    flags.loraRank = 0;
    flags.loraTargets.clear();
    flags.hostGigabytesPerSecond = 0;
  } else if (flags.train.empty()) {
    flags.train = "full";
  }
  // The report does not depend on the machine that prints it.
  if (flags.target != "cpu" && flags.architecture.empty() && flags.device.name.empty())
    flags.architecture = fmt::format("sm_{}", datasheetNamed(kDefaultDevice)->computeCapability);
  return flags;
}

/// Sets the scenario's length and the compile's limit, each from the other where not given.
Status chooseLength(const FlopsCommand &command, int64_t positions, cost::Scenario &scenario,
                    CompileOptions &options) {
  const int64_t limit = command.compile.maxSequenceLength;
  scenario.length = command.length > 0 ? command.length
                    : limit > 0        ? limit
                                       : std::min(positions, kDefaultLength);
  options.maxSequenceLength = limit > 0 ? limit : scenario.length;
  if (scenario.length > options.maxSequenceLength)
    return fail("--seq-len is {}, but --max-seq-len is {}", scenario.length, limit);
  if (options.maxSequenceLength > positions)
    printWarning(fmt::format("the model has {} positions, so it could not run a length of {}",
                             positions, options.maxSequenceLength));
  return {};
}

Status chooseBatch(const FlopsCommand &command, const cost::Scenario &scenario,
                   CompileOptions &options) {
  // Without a mesh, the devices are taken for replicas of the one that is reported.
  const int64_t replicas = options.mesh.replicas();
  const int64_t sharers = options.mesh.ranks() > 1 ? replicas : scenario.devices;
  const int64_t most = scenario.phase == cost::Phase::Train
                           ? std::min(limits::kBatch, limits::kLength / options.maxSequenceLength)
                           : limits::kBatch;
  if (command.compile.maxBatch > most * replicas)
    return fail("--max-batch is {}, but a train step holds at most {} sequences of {} tokens",
                command.compile.maxBatch, most * replicas, options.maxSequenceLength);
  options.maxBatch = command.compile.maxBatch > 0
                         ? command.compile.maxBatch
                         : std::min(ceilDiv(scenario.batch, sharers), most) * replicas;
  return {};
}

/// A model, and what is asked about it.
struct Question {
  mlir::OwningOpRef<mlir::ModuleOp> model;
  CompileCommand flags;
  CompileOptions options;
  cost::Scenario scenario;
};

Result<Question> readQuestion(Session &session, const FlopsCommand &command) {
  const bool impliesTraining = command.phase.empty() && !command.compile.train.empty();
  cost::Scenario scenario{.phase = impliesTraining
                                       ? cost::Phase::Train
                                       : named<cost::Phase>(cost::kPhaseNames, command.phase),
                          .batch = std::max<int64_t>(command.batch, 1),
                          .pairs = named<cost::Pairs>(cost::kPairsNames, command.attention),
                          .stepSeconds = command.stepSeconds};
  const CompileCommand flags = compileFlags(command, scenario.phase == cost::Phase::Train);
  LLMC_ASSIGN(CompileOptions options, optionsFor(flags));
  const int64_t ranks = options.mesh.ranks();
  scenario.devices = command.devices > 0 ? command.devices : ranks;
  if (ranks > 1 && scenario.devices != ranks)
    return fail("--devices is {}, but the mesh has {} ranks", command.devices, ranks);
  LLMC_ASSIGN(auto module, session.load(flags.input, /*configOnly=*/true));
  if (!flags.weights.empty())
    setCheckpointPath(*module, flags.weights);
  // Asking what a longer context would cost is no error.
  options.maxSequenceLength = 0;
  LLMC_TRY(prepareModel(*module, options));
  LLMC_TRY(chooseLength(command, findModel(*module).getMaxPositions(), scenario, options));
  return Question{std::move(module), flags, std::move(options), std::move(scenario)};
}

Result<cost::Report> makeReport(Session &session, const FlopsCommand &command) {
  LLMC_ASSIGN(Question question, readQuestion(session, command));
  auto &[module, flags, options, scenario] = question;
  LLMC_TRY(chooseBatch(command, scenario, options));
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

Result<std::vector<cost::Candidate>> rankMeshes(Session &session, FlopsCommand command) {
  if (command.compile.recompute == "auto")
    return fail("plan takes --recompute none or full, not auto");
  if (command.phase.empty() && command.compile.train.empty())
    command.phase = cost::nameOf(cost::Phase::Decode);
  command.batch = command.batch > 0 ? command.batch : command.devices;
  LLMC_ASSIGN(Question question, readQuestion(session, command));
  auto &[module, flags, options, scenario] = question;
  scenario.device = limitsForRanking(flags.device, options);
  if (const cost::DeviceLimits known = limitsOf(flags.device, options);
      !known.roofline.isKnown() || known.interconnect.bytesPerSecond == 0)
    printNote(fmt::format("assuming --peak-tflops {:g} --peak-bandwidth {:g} --peer-bandwidth {:g}",
                          scenario.device.roofline.flopsPerSecond / 1e12,
                          scenario.device.roofline.bytesPerSecond / 1e9,
                          scenario.device.interconnect.bytesPerSecond / 1e9));
  cost::Analyzer analyzer(*module, scenario);
  std::vector<cost::Candidate> candidates;
  for (int64_t replicas = command.devices; replicas > 0; --replicas) {
    if (command.devices % replicas != 0)
      continue;
    LLMC_ASSIGN(options.mesh, Mesh::parse(fmt::format("{}={},{}={}", kBatchAxis, replicas,
                                                      kModelAxis, command.devices / replicas)));
    LLMC_TRY(chooseBatch(command, scenario, options));
    std::ranges::move(cost::tryLayouts(analyzer, options), std::back_inserter(candidates));
  }
  cost::rank(candidates);
  // Even plain replicas failed, so the cause is no mesh.
  LLMC_TRY(candidates.front().report.status());
  return candidates;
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

Status FlopsCommand::plan() const {
  Session session;
  const Result<std::vector<cost::Candidate>> ranked = rankMeshes(session, *this);
  LLMC_TRY(session.explain(ranked.status()));
  printResult(format == "json" ? cost::writeRankingJson(*ranked)
                               : cost::writeRankingTable(*ranked));
  return {};
}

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
