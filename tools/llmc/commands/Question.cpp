#include "tools/llmc/commands/Question.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Driver/PlannedDevice.h"
#include "compiler/Driver/Planner.h"
#include "compiler/Pipeline/Compile.h"
#include "compiler/Pipeline/ModelFile.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/commands/Options.h"

namespace llmc {
namespace {

constexpr int64_t kDefaultLength = 2048;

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

} // namespace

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
  scenario.devices = command.devices > 0 ? command.devices : options.mesh.ranks();
  scenario.efficiency = command.efficiency > 0 ? command.efficiency : scenario.efficiency;
  LLMC_ASSIGN(auto module, session.load(flags.input, /*configOnly=*/true));
  if (!flags.weights.empty())
    setCheckpointPath(*module, flags.weights);
  // Asking what a longer context would cost is no error.
  options.maxSequenceLength = 0;
  LLMC_TRY(prepareModel(*module, options));
  options.maxBatch = flags.maxBatch;
  LLMC_TRY(chooseLength(command, findModel(*module).getMaxPositions(), scenario, options));
  return Question{std::move(module), flags, std::move(options), std::move(scenario)};
}

Status checkBatch(const cost::Scenario &scenario, const CompileOptions &options, int64_t replicas) {
  const int64_t most = batchLimitOf(scenario, options) * replicas;
  if (options.maxBatch <= most)
    return {};
  return fail("--max-batch is {}, but a train step holds at most {} sequences of {} tokens",
              options.maxBatch, most, options.maxSequenceLength);
}

} // namespace llmc
