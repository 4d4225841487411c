// The `llmc` command line: the compiler's commands, then those that it shares with llmc-run.
#include "compiler/Cost/Report/Report.h"
#include "models/Presets.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/Limits.h"
#include "tools/cli/CommandLine.h"
#include "tools/cli/Flags.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/CompileFlags.h"
#include "tools/llmc/Sources.h"
#include "tools/llmc/StoredFlags.h"
#include "tools/llmc/doctor/Doctor.h"

namespace llmc {
namespace {

constexpr int64_t kMaxDevices = 1 << 24;

void addImport(CLI::App &app, ImportCommand &import, Status &outcome) {
  CLI::App &command = *app.add_subcommand("import", "Write a checkpoint's model as MLIR");
  addName(command, "source", import.source, "TEXT",
          "A folder, a GGUF file, a hub id, a config file or a preset")
      ->required();
  addName(command, "-o,--output", import.output, "FILE", "The .mlir file (default: stdout)");
  command.add_flag("--config-only", import.configOnly, "Fetch no weights, and need none");
  command.callback([&] { outcome = import.run(); });
}

void addCompile(CLI::App &app, CompileCommand &compile, Status &outcome) {
  CLI::App &command = *app.add_subcommand("compile", "Compile a model into an artifact");
  addArtifactFlags(command, compile);
  command.callback([&] {
    outcome = resolveFlags(command, compile);
    if (outcome.ok())
      outcome = compile.run();
  });
}

/// The flags that `flops` and `plan` share.
void addScenarioFlags(CLI::App &command, FlopsCommand &flops) {
  addChoice(command, "--phase", flops.phase, cost::kPhaseNames,
            "Default: forward, or train with --train");
  addInRange<int64_t>(command, "--batch", flops.batch, 1, cost::kMaxBatch,
                      "Sequences (default: 1)");
  addInRange<int64_t>(command, "--seq-len", flops.length, 1, limits::kLength,
                      "Positions in each (default: --max-seq-len, or the model's up to 2048)");
  StatedDevice &device = flops.compile.device;
  addDeviceFlags(command, device, "h100");
  addAmount(command, "--peak-tflops", device.peakTeraflops, "Its TFLOP/s")->group("Device");
  addAmount(command, "--peak-bandwidth", device.peakGigabytesPerSecond, "Its memory's GB/s")
      ->group("Device");
  addAmount(command, "--peer-bandwidth", device.peerGigabytesPerSecond,
            "Its GB/s to the other devices of its host")
      ->group("Device");
  addAmount(command, "--peer-latency", device.peerMicroseconds,
            "The microseconds that any collective takes (default: 20)")
      ->group("Device");
  addInRange<double>(
      command, "--efficiency", flops.efficiency, 0.01, 1,
      fmt::format("The share of the ceiling that the likely figures take (default: {})",
                  cost::kUsualEfficiency))
      ->group("Device");
  addCompileFlags(command, flops.compile);
  command.get_option("--target")->description("Default: cuda");
  command.get_option("--arch")->description("Such as sm_90 (default: the device's)");
  command.get_option("--max-batch")
      ->description("Sequences at a time (default: all that a device gets)");
  command.get_option("--max-seq-len")->description("Default: --seq-len");
  command.get_option("--weights")->description("A checkpoint, to count as it is quantized");
  // They are accepted so that one list of flags serves both to compile and to ask.
  for (const char *flag :
       {"--random-weights", "--bucket-size", "--length-buckets", "--buckets-from", "--max-buckets"})
    command.get_option(flag)->description("As for compile; it changes no figure");
}

void addFlops(CLI::App &app, FlopsCommand &flops, Status &outcome) {
  CLI::App &command = *app.add_subcommand("flops", "Report FLOPs, memory and time, layer by layer");
  addScenarioFlags(command, flops);
  addChoice(command, "--attention", flops.attention, cost::kPairsNames,
            "The pairs that count (default: causal)");
  addAmount(command, "--step-time", flops.stepSeconds, "Measured seconds for the batch; gives MFU");
  addInRange<int64_t>(command, "--devices", flops.devices, 1, kMaxDevices,
                      "That share the batch (default: the mesh's ranks)");
  addName(command, "-o,--output", flops.compile.output, "FILE", "Its extension picks the format");
  std::vector<CLI::Option *> formats;
  for (const std::string name : {"json", "csv", "html"}) {
    CLI::Option *flag = command.add_flag_callback(
        "--" + name, [&flops, name] { flops.format = name; }, "In place of the table");
    for (CLI::Option *earlier : formats)
      flag->excludes(earlier);
    formats.push_back(flag);
  }
  command.callback([&] { outcome = flops.run(); });
}

void addPlan(CLI::App &app, PlanCommand &plan, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("plan", "Find the best ways to compile a model for a number of devices");
  FlopsCommand &question = plan.question;
  addInRange<int64_t>(command, "--devices", question.devices, 1, kMaxRanks,
                      "The ranks of each mesh")
      ->required();
  addScenarioFlags(command, question);
  addInRange<double>(command, "--tokens", plan.tokens, 1, 1e24,
                     "Also give the days for so many, such as 15e12");
  addSize(command, "--host-capacity", plan.hostBytes,
          "The host memory that each device may offload to (default: three times its own)")
      ->group("Device");
  command.get_option("--phase")->description("Default: decode, or train with --train");
  command.get_option("--batch")->description("Sequences (default: one for each device)");
  command.get_option("--mesh")->description("Axes to keep, such as model=8; the rest are searched");
  for (const char *flag :
       {"--layout", "--max-batch", "--recompute", "--quantize", "--device-memory"})
    command.get_option(flag)->description("As for compile (default: searched)");
  command.add_flag_callback("--json", [&] { question.format = "json"; }, "In place of the table");
  command.callback([&] {
    const CLI::App &compile = *app.get_subcommand("compile");
    for (const CLI::Option *option : command.get_options())
      if (const std::string name = option->get_name();
          option->count() > 0 && option->nonpositional() && compile.get_option_no_throw(name))
        question.compile.flags.push_back(name + "=" + CLI::detail::join(option->results(), ","));
    outcome = plan.run();
  });
}

void addDoctor(CLI::App &app, DoctorCommand &doctor, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("doctor", "Say what this machine has, and check its GPU against its CPU");
  addInRange<int64_t>(command, "--time-limit", doctor.seconds, 1, 86400,
                      fmt::format("Seconds for all the checks (default: {})", doctor.seconds));
  command.callback([&] { outcome = doctor.run(); });
}

} // namespace
} // namespace llmc

int main(int argc, char **argv) {
  CLI::App app("Compiles transformer language models, and runs them.", "llmc");
  llmc::Status outcome;
  llmc::ImportCommand import;
  llmc::CompileCommand compile;
  llmc::FlopsCommand flops;
  llmc::PlanCommand plan;
  llmc::addImport(app, import, outcome);
  llmc::addCompile(app, compile, outcome);
  llmc::addFlops(app, flops, outcome);
  llmc::addPlan(app, plan, outcome);
  llmc::addArtifactCommands(app, outcome, llmc::acceptSources);
  llmc::DoctorCommand doctor;
  llmc::addDoctor(app, doctor, outcome);
  app.add_subcommand("models", "List the preset model shapes")->callback([] {
    llmc::printResult(llmc::describePresets());
  });
  return llmc::runCommandLine(app, argc, argv, outcome);
}
