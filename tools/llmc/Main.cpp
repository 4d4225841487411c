// The `llmc` command line: the compiler's commands, then those that it shares with llmc-run.
#include "compiler/Cost/Report/Report.h"
#include "models/Presets.h"
#include "runtime/format/Artifact.h"
#include "tools/commands/Commands.h"
#include "tools/commands/Output.h"
#include "tools/llmc/commands/Commands.h"

#include <CLI/CLI.hpp>

namespace llmc {
namespace {

constexpr int64_t kMaxCount = 1 << 24, kMaxRows = 1 << 16;

/// CLI11 alone would read 010 as octal.
CLI::Validator countFrom(int64_t least, int64_t most) {
  const auto check = [least, most](std::string &text) {
    text.erase(0, std::min(text.find_first_not_of('0'), text.size() - 1));
    const bool isNumber = !text.empty() && text.size() < 19 &&
                          text.find_first_not_of("0123456789") == std::string::npos;
    return isNumber && std::stoll(text) >= least && std::stoll(text) <= most
               ? std::string()
               : fmt::format("expected an integer from {} to {}, found '{}'", least, most, text);
  };
  return {check, ""};
}

template <typename Count>
CLI::Option *addCount(CLI::App &command, const std::string &flag, Count &count, int64_t least,
                      int64_t most, const std::string &help) {
  return command
      .add_option_function<int64_t>(
          flag, [&count](int64_t value) { count = value; }, help)
      ->transform(countFrom(least, most))
      ->type_name("N");
}

/// CLI11's own check lets "nan" through, and names the largest double in its message.
CLI::Option *addAmount(CLI::App &command, const std::string &flag, double &amount,
                       const std::string &help) {
  constexpr double kLeast = 1e-9, kMost = 1e12;
  const auto check = [=](const std::string &text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= kLeast && value <= kMost
               ? std::string()
               : fmt::format("expected a number from {:g} to {:g}, found '{}'", kLeast, kMost,
                             text);
  };
  return command.add_option(flag, amount, help)->check(check)->type_name("X");
}

/// Turns a size such as 24GiB into bytes. A bare number is refused, as its unit would be a guess.
CLI::Validator sizeWithUnit() {
  const auto convert = [](std::string &text) {
    const std::map<std::string, double> units = {{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                                 {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                                 {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
    char *rest = nullptr;
    const double number = std::strtod(text.c_str(), &rest);
    const auto unit = units.find(CLI::detail::to_lower(CLI::detail::trim_copy(rest)));
    const double bytes = unit == units.end() ? 0 : number * unit->second;
    if (!(bytes >= 1 && bytes <= 0x1p50))
      return fmt::format("expected a size with a unit, from 1B to 1024TiB, found '{}'", text);
    text = std::to_string(static_cast<int64_t>(bytes));
    return std::string();
  };
  return {convert, ""};
}

template <typename Names>
CLI::IsMember oneOf(const Names &names) {
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()));
}

void addImport(CLI::App &app, ImportCommand &import, Status &outcome) {
  CLI::App &command = *app.add_subcommand("import", "Write a checkpoint's model as MLIR");
  command.add_option("source", import.source, "A folder, a hub id, a config file or a preset")
      ->required();
  command.add_option("-o,--output", import.output, "The .mlir file (default: stdout)")
      ->type_name("FILE");
  command.add_flag("--config-only", import.configOnly, "Neither fetch nor refer to weights");
  command.callback([&] { outcome = import.run(); });
}

void addSizeFlags(CLI::App &command, CompileCommand &compile) {
  addCount(command, "--max-batch", compile.maxBatch, 1, kMaxRows,
           "Sequences in flight; a beam is one (default: 16, or 4 with --train)");
  addCount(command, "--max-seq-len", compile.maxSequenceLength, 1, kMaxCount,
           "Prompt plus output (default: the model's, up to 8192, or 1024 with --train)");
  CLI::Option *size = addCount(command, "--bucket-size", compile.bucketSize, 0, kMaxCount,
                               "Step between length buckets; 0 is one bucket (default: 256)");
  CLI::Option *workload = command
                              .add_option("--buckets-from", compile.bucketsFrom,
                                          "Fit the length buckets to these JSON Lines of requests")
                              ->type_name("FILE")
                              ->excludes(size);
  addCount(command, "--max-buckets", compile.maxBuckets, 1, 1024, "How many to fit (default: 8)")
      ->needs(workload);
  addCount(command, "--prefill-chunk", compile.prefillChunk, 1, kMaxRows,
           "Most prompt tokens in one step (default: 2048 on CUDA, 512 on the CPU)");
}

void addFusionFlags(CLI::App &command, CompileCommand &compile) {
  const auto add = [&](const char *flag, bool &off, const char *help) {
    command.add_flag(flag, off, help)->group("Fusion");
  };
  add("--no-rope-fusion", compile.noRopeFusion, "Run RoPE as separate kernels");
  add("--no-bias-activation-fusion", compile.noBiasActivationFusion,
      "Run bias+GELU, SwiGLU and GeGLU as separate kernels");
  add("--no-projection-merging", compile.noProjectionMerging, "Keep Q, K, V and gate, up apart");
  add("--no-residual-norm-fusion", compile.noResidualNormFusion,
      "Run residual additions and norms as separate kernels");
  add("--no-fusion", compile.noFusion, "All of the above, and every other op alone");
  add("--no-tuned-products", compile.noTunedProducts,
      "Generate plain loops for matrix products: slow, for cross-checks");
}

void addTrainingFlags(CLI::App &command, CompileCommand &compile) {
  command
      .add_option("--train", compile.train, "Add a train step, for all weights or for an adapter")
      ->check(CLI::IsMember({"full", "lora"}))
      ->group("Training");
  addCount(command, "--lora-rank", compile.loraRank, 1, 4096, "Default: 8")->group("Training");
  command
      .add_option("--lora-targets", compile.loraTargets,
                  "Such as q_proj,v_proj, or all-linear (default: the query and value projections)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAMES")
      ->group("Training");
  command
      .add_option("--recompute", compile.recompute,
                  "Layers that keep only their input for the backward pass; auto is the fewest "
                  "that fit the device (default: none)")
      ->check(CLI::IsMember({"none", "full", "auto"}))
      ->group("Training");
}

void addShardingFlags(CLI::App &command, CompileCommand &compile) {
  command.add_option("--mesh", compile.mesh, "The ranks, by axis, such as batch=2,model=4")
      ->type_name("AXES")
      ->group("Sharding");
  command
      .add_option("--layout", compile.layout,
                  "Where the weights go: tensor, fsdp, auto, gemma-before, gemma-after or a JSON "
                  "file (default: the model's own annotations, or else tensor)")
      ->type_name("LAYOUT")
      ->group("Sharding");
}

void addPlacementFlags(CLI::App &command, CompileCommand &compile) {
  const auto sizeOrShare = [](std::string &text) {
    if (!text.ends_with('%'))
      return sizeWithUnit()(text);
    char *rest = nullptr;
    const double percent = std::strtod(text.c_str(), &rest);
    return percent > 0 && percent <= 100 && std::string_view(rest) == "%"
               ? std::string()
               : fmt::format("expected a share above 0% and up to 100%, found '{}'", text);
  };
  command
      .add_option("--placement", compile.placement,
                  "What stays on the device. auto: all that fits beside activations and the cache; "
                  "const: what fits in a budget for model data alone; cpu: only what is in use; "
                  "cuda: everything (default: auto)")
      ->check(oneOf(kPlacementNames))
      ->group("Placement");
  command
      .add_option("--device-memory", compile.deviceMemory,
                  "The budget of each rank, such as 2GiB or 25% (default: no limit)")
      ->transform(CLI::Validator(sizeOrShare, ""))
      ->type_name("SIZE")
      ->group("Placement");
  command
      .add_option("--offloaded-update", compile.offloadedUpdate,
                  "Where AdamW runs on offloaded state (default: auto, each chunk where it is "
                  "ready sooner)")
      ->check(CLI::IsMember({"auto", "host", "device"}))
      ->group("Placement");
  addAmount(command, "--link-bandwidth", compile.linkGigabytesPerSecond,
            "GB/s each way to the host (default: 50 from sm_90 on, else 25), or for the CPU to the "
            "file (default: 2)")
      ->group("Placement");
  addAmount(command, "--host-bandwidth", compile.hostGigabytesPerSecond,
            "GB/s of host memory that a rank's AdamW gets (default: 100)")
      ->group("Placement");
}

void addDeviceFlags(CLI::App &command, CompileCommand &compile, const std::string &otherwise) {
  std::vector<std::string_view> names;
  for (const Datasheet &sheet : kDatasheets)
    names.push_back(sheet.name);
  command
      .add_option("--device", compile.device, "The GPU to plan for (default: " + otherwise + ")")
      ->check(oneOf(names))
      ->group("Device");
  command.add_option("--device-capacity", compile.deviceCapacity, "Its memory, such as 24GiB")
      ->transform(sizeWithUnit())
      ->type_name("SIZE")
      ->group("Device");
}

/// The flags that `compile` and `flops` share.
void addCompileFlags(CLI::App &command, CompileCommand &compile) {
  command.add_option("input", compile.input, "A .mlir file, or any source that import takes")
      ->required();
  command.add_option("--target", compile.target, "Default: cuda where there is a GPU, else cpu")
      ->check(CLI::IsMember({"cuda", "cpu"}));
  command.add_option("--arch", compile.architecture,
                     "Such as sm_90 or x86-64-v3 (default: this machine's)");
  command.add_option("--dtype", compile.dataType, "Storage type (default: the checkpoint's)")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  command.add_option("--quantize", compile.quantize, "Keep matrices in 8 bits; fp8 needs sm_90")
      ->check(CLI::IsMember({"int8", "fp8"}));
  CLI::Option *weights =
      command.add_option("--weights", compile.weights, "The checkpoint to use")->type_name("DIR");
  command.add_flag("--random-weights", compile.randomWeights, "Run with seeded random weights")
      ->excludes(weights);
  addSizeFlags(command, compile);
  addFusionFlags(command, compile);
  addTrainingFlags(command, compile);
  addShardingFlags(command, compile);
  addPlacementFlags(command, compile);
}

void addCompile(CLI::App &app, CompileCommand &compile, Status &outcome) {
  CLI::App &command = *app.add_subcommand("compile", "Compile a model into an artifact");
  command.add_option("-o,--output", compile.output, "The artifact (default: model.llmc)")
      ->type_name("FILE");
  addCompileFlags(command, compile);
  addDeviceFlags(command, compile, "this machine's");
  command
      .add_option("--tuning", compile.tuningFile,
                  "Kernel choices from `llmc tune`, or none (default: those in the cache)")
      ->type_name("FILE");
  command
      .add_option(
          "--compile-to", compile.compileTo,
          "Print the IR after input, raise, derive, shard, fuse, schedule, bucket or codegen")
      ->type_name("STAGE");
  command.callback([&] { outcome = compile.run(); });
}

/// The flags that `flops` and `plan` share.
void addScenarioFlags(CLI::App &command, FlopsCommand &flops) {
  command.add_option("--phase", flops.phase, "Default: forward, or train with --train")
      ->check(oneOf(cost::kPhaseNames));
  addCount(command, "--batch", flops.batch, 1, cost::kMaxBatch, "Sequences (default: 1)");
  addCount(command, "--seq-len", flops.length, 1, kMaxCount,
           "Positions in each (default: --max-seq-len, or the model's up to 2048)");
  addDeviceFlags(command, flops.compile, "h100");
  addAmount(command, "--peak-tflops", flops.peakTeraflops, "Its TFLOP/s")->group("Device");
  addAmount(command, "--peak-bandwidth", flops.peakGigabytesPerSecond, "Its memory's GB/s")
      ->group("Device");
  addAmount(command, "--peer-bandwidth", flops.peerGigabytesPerSecond,
            "Its GB/s to the other devices of its host")
      ->group("Device");
  addAmount(command, "--peer-latency", flops.peerMicroseconds,
            "The microseconds that any collective takes (default: 20)")
      ->group("Device");
  addCompileFlags(command, flops.compile);
  command.get_option("--target")->description("Default: cuda");
  command.get_option("--arch")->description("Such as sm_90 (default: the device's)");
  command.get_option("--max-batch")
      ->description("Sequences at a time (default: all that a device gets)");
  command.get_option("--max-seq-len")->description("Default: --seq-len");
}

void addFlops(CLI::App &app, FlopsCommand &flops, Status &outcome) {
  CLI::App &command = *app.add_subcommand("flops", "Report FLOPs, memory and time, layer by layer");
  addScenarioFlags(command, flops);
  command.add_option("--attention", flops.attention, "The pairs that count (default: causal)")
      ->check(oneOf(cost::kPairsNames));
  addAmount(command, "--step-time", flops.stepSeconds, "Measured seconds for the batch; gives MFU");
  addCount(command, "--devices", flops.devices, 1, kMaxCount,
           "That share the batch (default: the mesh's ranks)");
  command.add_option("-o,--output", flops.compile.output, "Its extension picks the format")
      ->type_name("FILE");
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

void addPlan(CLI::App &app, FlopsCommand &plan, Status &outcome) {
  CLI::App &command =
      *app.add_subcommand("plan", "Rank the meshes and layouts for a number of devices");
  addCount(command, "--devices", plan.devices, 1, kMaxRanks, "The ranks of each mesh")->required();
  addScenarioFlags(command, plan);
  command.get_option("--phase")->description("Default: decode, or train with --train");
  command.get_option("--batch")->description("Sequences (default: one for each device)");
  for (const char *chosenHere : {"--mesh", "--layout"})
    command.remove_option(command.get_option(chosenHere));
  command.add_flag_callback("--json", [&plan] { plan.format = "json"; }, "In place of the table");
  command.callback([&] { outcome = plan.plan(); });
}

} // namespace
} // namespace llmc

int main(int argc, char **argv) {
  CLI::App app("Compiles transformer language models, and runs them.", "llmc");
  llmc::Status outcome;
  llmc::ImportCommand import;
  llmc::CompileCommand compile;
  llmc::FlopsCommand flops, plan;
  llmc::addImport(app, import, outcome);
  llmc::addCompile(app, compile, outcome);
  llmc::addFlops(app, flops, outcome);
  llmc::addPlan(app, plan, outcome);
  llmc::addArtifactCommands(app, outcome);
  app.add_subcommand("models", "List the preset model shapes")->callback([] {
    llmc::printResult(llmc::describePresets());
  });
  return llmc::runCommandLine(app, argc, argv, outcome);
}
