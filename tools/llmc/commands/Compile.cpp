#include "compiler/Pipeline/Compile.h"
#include "compiler/Driver/Driver.h"
#include "compiler/Pipeline/ModelFile.h"
#include "compiler/Pipeline/StoredEncodings.h"
#include "compiler/Target/Llvm.h"
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/base/ResolvePath.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/commands/ArtifactCache.h"
#include "tools/llmc/commands/MeasuredChoices.h"
#include "tools/llmc/commands/Options.h"
#include "tools/llmc/commands/OutputFile.h"
#include "tools/llmc/commands/Session.h"
#include "tools/llmc/commands/Workload.h"

#include <fmt/format.h>

namespace llmc {
namespace {

/// What --compile-to takes besides the stages.
constexpr std::string_view kLlvmIr = "llvm", kPtx = "ptx";

Status checkFiles(const CompileCommand &command, const std::string &output) {
  LLMC_TRY(checkOutput(output, command.input));
  LLMC_TRY(checkOutput(command.reproducer, command.input));
  std::error_code ignored;
  if (!fileOf(command.reproducer).empty() &&
      resolvePath(fileOf(command.reproducer)) == resolvePath(fileOf(output)))
    return fail("--reproducer {} is the output; choose another name", command.reproducer);
  if (!command.weights.empty() && !std::filesystem::exists(command.weights, ignored))
    return fail("--weights {} does not exist", command.weights);
  return {};
}

Status checkCompileTo(std::string_view name, const Architecture &target) {
  if (name == kPtx && !target.isCuda())
    return fail("--compile-to ptx is for --target cuda, and the target is the CPU");
  if (name.empty() || name == kLlvmIr || name == kPtx || stageNamed(name))
    return {};
  return fail("unknown stage '{}'; choose from {}, {}, {}", name, llvm::join(kStageNames, ", "),
              kLlvmIr, kPtx);
}

/// Its name is easily taken for that of the budget.
void warnOfIdleCapacity(const CompileCommand &command) {
  if (command.device.capacityBytes > 0 && command.recompute != "auto" &&
      command.layout != kAutoLayout && command.budgetPercent == 0)
    printWarning("--device-capacity counts only for --recompute auto, --layout auto and a share in "
                 "--device-memory; the budget is --device-memory");
}

Result<CompileJob> jobFor(const CompileCommand &command) {
  CompileJob job{.weights = command.weights,
                 .randomWeights = command.randomWeights,
                 .maxBuckets = command.maxBuckets};
  LLMC_ASSIGN(job.options, optionsFor(command));
  LLMC_TRY(checkCompileTo(command.compileTo, job.options.target));
  warnOfIdleCapacity(command);
  job.planning = planningFor(command, job.options.target);
  LLMC_ASSIGN(job.options.tuning, loadMeasuredChoices(command.tuningFile));
  if (!command.bucketsFrom.empty())
    job.countDecodeSteps = [&](const WorkloadLimits &limits) {
      return countDecodeSteps(command.bucketsFrom, command.templateFile, limits);
    };
  return job;
}

Result<std::string> textOf(std::string_view stage, mlir::ModuleOp model, const CompileJob &job,
                           const std::filesystem::path &file) {
  if (stage == kPtx) {
    LLMC_ASSIGN(const Artifact artifact, compileModel(model, job));
    std::string text;
    for (const auto &[number, code] : llvm::enumerate(artifact.modules))
      text += fmt::format("// llmc module {}\n{}\n", number, code.ptx);
    return text;
  }
  LLMC_ASSIGN(const auto module,
              compileToStage(model, job, stageNamed(stage).value_or(Stage::Codegen)));
  if (stage == kLlvmIr)
    return printLlvmIr(*module, job.options.target);
  return printModel(*module, file);
}

/// Without an `output`, it knows its checkpoint only by the absolute path.
Result<std::string> bytesOfArtifact(mlir::ModuleOp model, const CompileJob &job,
                                    const CompileCommand &command, const std::string &output) {
  LLMC_ASSIGN(Artifact artifact, compileModel(model, job));
  noteMeasuredChoices(command.tuningFile, job.options.tuning, artifact);
  artifact.flags = command.flags;
  if (!command.bucketsFrom.empty())
    artifact.flags.push_back(fmt::format(
        "--length-buckets={}", fmt::join(artifact.program(Phase::Decode)->contextBuckets, ",")));
  if (!output.empty())
    artifact.checkpoint.relativePath =
        relativeCheckpointPath(artifact.checkpoint.absolutePath, output);
  std::string bytes = serializeArtifact(artifact);
  // The format has limits of its own. It is better to hear of them now than when loading.
  LLMC_TRY(parseArtifact(bytes).status().within("the model does not fit an artifact"));
  return bytes;
}

Result<std::string> compileCached(Session &session, const CompileCommand &command) {
  LLMC_TRY(checkFiles(command, ""));
  LLMC_ASSIGN(const CompileJob job, jobFor(command));
  LLMC_ASSIGN(const auto model,
              session.load(command.input, command.randomWeights || !command.weights.empty()));
  const Result<std::string> tuning =
      readFile(command.tuningFile.empty() ? defaultTuningFile().string() : command.tuningFile,
               kMaxJsonFileBytes);
  // How the checkpoint is quantized counts too, and what the flags leave to this machine.
  const mlir::OwningOpRef<mlir::ModuleOp> noted = (*model).clone();
  if (!job.weights.empty())
    setCheckpointPath(*noted, job.weights);
  noteStoredEncodings(*noted, checkpointOf(*noted));
  std::vector<std::string> inputs = {
      printModel(*noted, {}), job.options.target.name,
      std::to_string(job.options.placement.budgetBytes), tuning.ok() ? *tuning : "",
      command.weights.empty() ? "" : resolvePath(command.weights).string()};
  inputs.insert(inputs.end(), command.flags.begin(), command.flags.end());
  return findOrCompile(inputs, [&] { return bytesOfArtifact(*model, job, command, ""); });
}

/// `reproducer` gets that of the last attempt that failed, which may not be the last one.
Status compile(Session &session, const CompileCommand &command, std::string &reproducer) {
  const std::string output =
      command.output.empty() && command.compileTo.empty() ? "model.llmc" : command.output;
  LLMC_TRY(checkFiles(command, output));
  LLMC_ASSIGN(CompileJob job, jobFor(command));
  if (!command.reproducer.empty())
    job.options.keepReproducer = [&](std::string text) { reproducer = std::move(text); };
  LLMC_ASSIGN(const auto model,
              session.load(command.input, command.randomWeights || !command.weights.empty()));
  if (!command.compileTo.empty()) {
    LLMC_ASSIGN(const std::string text, textOf(command.compileTo, *model, job, fileOf(output)));
    return writeOutput(output, text);
  }

  LLMC_ASSIGN(const std::string bytes, bytesOfArtifact(*model, job, command, output));
  return writeOutput(output, bytes);
}

} // namespace

Result<std::string> CompileCommand::runCached() const {
  Session session;
  Result<std::string> path = compileCached(session, *this);
  LLMC_TRY(session.explain(path.status()));
  return path;
}

Status CompileCommand::run() const {
  Session session;
  std::string text;
  Status outcome = compile(session, *this, text);
  if (!outcome.ok() && !text.empty()) {
    if (const Status written = writeOutput(reproducer, text); written.ok())
      printNote(fmt::format("`llmc-opt --run-reproducer {}` repeats the last pass that failed",
                            reproducer));
    else
      printWarning(written.message());
  }
  return session.explain(std::move(outcome));
}

} // namespace llmc
