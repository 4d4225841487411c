#include "tools/llmc/CompileFlags.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/Limits.h"
#include "runtime/report/Datasheet.h"
#include "tools/cli/Flags.h"

#include <cstring>

namespace llmc {
namespace {

constexpr char kSizeWithUnit[] = "a size with a unit, from 1B to 1024TiB";

/// The bytes in a size such as 24GiB, or 0 if it is none. A bare number is none, as its unit would
/// be a guess.
int64_t parseSize(const std::string &text) {
  constexpr std::pair<const char *, double> kUnits[] = {
      {"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},    {"TB", 1e12},
      {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  const size_t end = text.find_last_of("0123456789.") + 1;
  const double number = parseNumber<double>(text.substr(0, end)).value_or(0);
  const std::string unit = CLI::detail::trim_copy(text.substr(end));
  for (const auto &[name, factor] : kUnits)
    if (const double bytes = number * factor;
        strcasecmp(unit.c_str(), name) == 0 && bytes >= 1 && bytes <= 0x1p50)
      return static_cast<int64_t>(bytes);
  return 0;
}

/// Also takes "none", which is the default, and so undoes what an artifact was compiled with.
CLI::Option *addOptionalChoice(CLI::App &command, const std::string &flag, std::string &choice,
                               std::vector<std::string> names, const std::string &help) {
  names.emplace_back("none");
  const auto take = [&choice](const std::string &name) { choice = name == "none" ? "" : name; };
  return command.add_option_function<std::string>(flag, take, help)->check(CLI::IsMember(names));
}

void addSizeFlags(CLI::App &command, CompileCommand &compile) {
  addInRange<int64_t>(command, "--max-batch", compile.maxBatch, 1, limits::kBatch,
                      "Sequences in flight; a beam is one (default: 16, or 4 with --train)");
  addInRange<int64_t>(
      command, "--max-seq-len", compile.maxSequenceLength, 1, limits::kLength,
      "Prompt plus output (default: the model's, up to 8192, or 1024 with --train)");
  CLI::Option *size =
      addInRange<int64_t>(command, "--bucket-size", compile.bucketSize, 0, limits::kLength,
                          "Step between length buckets; 0 is one bucket (default: 256)");
  CLI::Option *workload = addName(command, "--buckets-from", compile.bucketsFrom, "FILE",
                                  "Fit the length buckets to these JSON Lines of requests")
                              ->excludes(size);
  command
      .add_option("--length-buckets", compile.lengthBuckets,
                  "The length buckets themselves, such as 512,2048")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(int64_t{1}, limits::kLength).description(""))
      ->type_name("LENGTHS")
      ->excludes(size, workload);
  addInRange<int64_t>(command, "--max-buckets", compile.maxBuckets, 1, 1024,
                      "How many to fit (default: 8)")
      ->needs(workload);
  addName(command, "--chat-template", compile.templateFile, "FILE",
          "A Jinja chat template for those requests, in place of the checkpoint's")
      ->needs(workload);
  addInRange<int64_t>(command, "--prefill-chunk", compile.prefillChunk, 1, 1 << 16,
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
  add("--no-tuned-products", compile.noTunedMatmuls,
      "Generate plain loops for matmuls: slow, for cross-checks");
}

void addTrainingFlags(CLI::App &command, CompileCommand &compile) {
  addOptionalChoice(command, "--train", compile.train, {"full", "lora"},
                    "Add a train step, for all weights or for an adapter")
      ->group("Training");
  addInRange<int64_t>(command, "--lora-rank", compile.loraRank, 1, 4096, "Default: 8")
      ->group("Training");
  command
      .add_option("--lora-targets", compile.loraTargets,
                  "Such as q_proj,v_proj, or all-linear (default: the query and value projections)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("NAMES")
      ->group("Training");
  addValue(command, "--lora-dropout", "X",
           "The rate on each LoRA branch's input (default: that of the adapter that training "
           "starts from, or 0)",
           "a rate from 0 to below 1",
           [&compile](const std::string &text) {
             compile.loraDropout = parseNumber<double>(text).value_or(-1);
             return compile.loraDropout >= 0 && compile.loraDropout < 1;
           })
      ->group("Training");
  command.add_flag("--no-dropout", compile.noDropout, "Leave all dropout out of the train step")
      ->group("Training");
  addChoice(command, "--recompute", compile.recompute, {"none", "full", "auto"},
            "Layers that keep only their input for the backward pass; auto is the fewest "
            "that fit the device (default: none)")
      ->group("Training");
}

void addShardingFlags(CLI::App &command, CompileCommand &compile) {
  const auto takeMesh = [&compile](const std::string &text) {
    compile.mesh = text == "none" ? "" : text;
  };
  command
      .add_option_function<std::string>("--mesh", takeMesh,
                                        "The ranks, by axis, such as batch=2,model=4")
      ->type_name("AXES")
      ->group("Sharding");
  addName(command, "--layout", compile.layout, "LAYOUT",
          "Where the weights go: tensor, fsdp, auto, gemma-before, gemma-after or a JSON "
          "map or its file (default: the model's own annotations, or else tensor)")
      ->group("Sharding");
}

void addPlacementFlags(CLI::App &command, CompileCommand &compile) {
  const auto takeBudget = [&compile](const std::string &text) {
    if (text == "none")
      return true;
    if (text.ends_with('%'))
      compile.budgetPercent = parseNumber<double>(text.substr(0, text.size() - 1)).value_or(0);
    else
      compile.budgetBytes = parseSize(text);
    return compile.budgetBytes > 0 || (compile.budgetPercent > 0 && compile.budgetPercent <= 100);
  };
  addChoice(command, "--placement", compile.placement, kPlacementNames,
            "What stays on the device. auto: all that fits beside activations and the cache; "
            "const: what fits in a budget for model data alone; cpu: only what is in use; "
            "cuda: everything (default: auto)")
      ->group("Placement");
  addValue(command, "--device-memory", "SIZE",
           "The budget of each rank, such as 2GiB or 25% (default: none)",
           fmt::format("{}, or a share above 0% and up to 100%", kSizeWithUnit), takeBudget)
      ->group("Placement");
  addChoice(command, "--offloaded-update", compile.offloadedUpdate, {"auto", "host", "device"},
            "Where AdamW runs on offloaded state (default: auto, each chunk where it is "
            "ready sooner)")
      ->group("Placement");
  addAmount(command, "--link-bandwidth", compile.linkGigabytesPerSecond,
            "GB/s each way to the host (default: 50 from sm_90 on, else 25), or for the CPU to the "
            "file (default: 2)")
      ->group("Placement");
  addAmount(command, "--host-bandwidth", compile.hostGigabytesPerSecond,
            "GB/s of host memory that a rank's AdamW gets (default: 100)")
      ->group("Placement");
}

} // namespace

CLI::Option *addSize(CLI::App &command, const std::string &flag, int64_t &bytes,
                     const std::string &help) {
  return addValue(command, flag, "SIZE", help, kSizeWithUnit, [&bytes](const std::string &text) {
    bytes = parseSize(text);
    return bytes > 0;
  });
}

void addDeviceFlags(CLI::App &command, StatedDevice &device, const std::string &otherwise) {
  std::vector<std::string_view> names;
  for (const Datasheet &sheet : kDatasheets)
    names.push_back(sheet.name);
  addChoice(command, "--device", device.name, names,
            "The GPU to plan for (default: " + otherwise + ")")
      ->group("Device");
  addSize(command, "--device-capacity", device.capacityBytes, "Its memory, such as 24GiB")
      ->group("Device");
}

void addCompileFlags(CLI::App &command, CompileCommand &compile) {
  addName(command, "input", compile.input, "TEXT", "A .mlir file, or any source that import takes")
      ->required();
  addChoice(command, "--target", compile.target, {"cuda", "cpu"},
            "Default: cuda where there is a GPU, else cpu");
  command.add_option("--arch", compile.architecture,
                     "Such as sm_90 or x86-64-v3 (default: this machine's)");
  addChoice(command, "--dtype", compile.dataType, {"f32", "bf16", "f16"},
            "Storage type (default: the checkpoint's)");
  addOptionalChoice(command, "--quantize", compile.quantize, {"int8", "fp8", "int4"},
                    "Round the matrices that are stored as floats; fp8 needs sm_90");
  addOptionalChoice(command, "--cache-dtype", compile.cacheCodes, {"int8", "fp8"},
                    "Keep the KV cache in 8 bits");
  CLI::Option *weights =
      addName(command, "--weights", compile.weights, "DIR", "The checkpoint to use");
  command.add_flag("--random-weights", compile.randomWeights, "Run with seeded random weights")
      ->excludes(weights);
  addSizeFlags(command, compile);
  addFusionFlags(command, compile);
  addTrainingFlags(command, compile);
  addShardingFlags(command, compile);
  addPlacementFlags(command, compile);
}

void addArtifactFlags(CLI::App &command, CompileCommand &compile) {
  addName(command, "-o,--output", compile.output, "FILE", "The artifact (default: model.llmc)");
  addCompileFlags(command, compile);
  addInRange<int64_t>(command, "--adapters", compile.adapters, 0, 255,
                      "Make room to serve N adapters unmerged, of --lora-rank and --lora-targets");
  addDeviceFlags(command, compile.device, "this machine's");
  addName(command, "--tuning", compile.tuningFile, "FILE",
          "Kernel choices from `llmc tune`, or none (default: those in the cache)");
  addName(command, "--compile-to", compile.compileTo, "STAGE",
          "Print the IR after input, raise, derive, shard, fuse, schedule, bucket or codegen, or "
          "the code as llvm or ptx");
  addName(command, "--reproducer", compile.reproducer, "FILE",
          "If a pass fails or crashes, write what `llmc-opt --run-reproducer` needs to repeat it");
  command.get_option("input")->description(
      "A .mlir file, any source that import takes, or an artifact, whose flags stay unless given");
}

} // namespace llmc
