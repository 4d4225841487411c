#include "tools/llmc/commands/Options.h"

#include "compiler/Driver/PlannedDevice.h"
#include "kernels/cuda/plan/Nvrtc.h"
#include "runtime/device/Device.h"
#include "runtime/report/Datasheet.h"
#include "tools/cli/terminal/Output.h"

namespace llmc {
namespace {

/// The GPU that is compiled for on a host that has none.
constexpr int kDefaultComputeCapability = 90;
constexpr int kOldestComputeCapability = 80;

Result<Architecture> chooseArchitecture(const CompileCommand &command) {
  if (!command.architecture.empty() &&
      !(command.architecture == "native" && command.target != "cpu")) {
    LLMC_ASSIGN(Architecture named, Architecture::parse(command.architecture));
    if (!command.target.empty() && named.isCuda() != (command.target == "cuda"))
      return fail("--arch {} is not for --target {}", command.architecture, command.target);
    return named;
  }
  if (command.target == "cpu")
    return Architecture::parse("native");
  if (const Datasheet *sheet = datasheetNamed(command.device.name))
    return Architecture::parse(fmt::format("sm_{}", sheet->computeCapability));
  const std::optional<int> gpu = cudaComputeCapability();
  if (command.target.empty() && gpu.value_or(0) < kOldestComputeCapability) {
    if (gpu)
      printWarning(
          fmt::format("this GPU is sm_{}, and llmc needs sm_{} or later; compiling for the CPU",
                      *gpu, kOldestComputeCapability));
    return Architecture::parse("native");
  }
  if (gpu && findNvrtc().isNewerThanDriver)
    printWarning("this machine's driver cannot load code from the CUDA 13 Toolkit; update the "
                 "driver, or set CUDA_HOME to a CUDA 12 Toolkit");
  // A GPU newer than any that is listed runs the PTX of an older one.
  const Result<Architecture> own = Architecture::parse(fmt::format("sm_{}", gpu.value_or(0)));
  return own.ok() ? own : Architecture::parse(fmt::format("sm_{}", kDefaultComputeCapability));
}

Result<int64_t> freeBytesHere(bool isCuda) {
  if (isCuda && !cudaComputeCapability())
    return fail("--recompute auto needs to know the GPU's memory, and this machine has none; pass "
                "--device NAME or --device-capacity SIZE");
  LLMC_ASSIGN(const auto device, isCuda ? openCudaDevice() : openCpuDevice(1));
  return device->freeBytes();
}

/// Of what --device-capacity or --device says, or else of what is free on this machine's GPU.
Result<int64_t> budgetFor(const CompileCommand &command, const Architecture &target) {
  if (command.budgetPercent == 0)
    return command.budgetBytes;
  int64_t whole = statedCapacity(command.device);
  if (whole == 0) {
    if (!target.isCuda() || !cudaComputeCapability())
      return fail("--device-memory {}% is a share of a GPU's memory, and {}; give a size such as "
                  "2GiB, or pass --device NAME or --device-capacity SIZE",
                  command.budgetPercent,
                  target.isCuda() ? "this machine has none" : "the target is the CPU");
    LLMC_ASSIGN(whole, freeBytesHere(/*isCuda=*/true));
  }
  return std::max<int64_t>(1, std::llround(command.budgetPercent / 100 * whole));
}

Result<PlacementOptions> placementFor(const CompileCommand &command, const Architecture &target) {
  PlacementOptions placement{.device = command.device.name,
                             .linkRate = 1e9 * command.linkGigabytesPerSecond,
                             .hostRate = 1e9 * command.hostGigabytesPerSecond};
  if (!command.placement.empty())
    placement.policy = static_cast<PlacementPolicy>(
        std::ranges::find(kPlacementNames, command.placement) - kPlacementNames.begin());
  if (!command.offloadedUpdate.empty())
    placement.update = command.offloadedUpdate;
  LLMC_ASSIGN(placement.budgetBytes, budgetFor(command, target));
  return placement;
}

Status checkTrainingFlags(const CompileCommand &command) {
  if (command.train != "lora" && command.adapters == 0 &&
      (command.loraRank > 0 || !command.loraTargets.empty()))
    return fail("--lora-rank and --lora-targets need --train lora or --adapters");
  if (command.train != "lora" && command.loraDropout > 0)
    return fail("--lora-dropout needs --train lora");
  if (command.noDropout && command.loraDropout > 0)
    return fail("--no-dropout contradicts --lora-dropout");
  if (!command.train.empty())
    return {};
  if (command.recomputes())
    return fail("--recompute {} needs --train", command.recompute);
  if (command.steersUpdate())
    return fail("--offloaded-update and --host-bandwidth need --train");
  return {};
}

void warnOfIdleFlags(const CompileCommand &command, const CompileOptions &options) {
  const PlacementOptions &placement = options.placement;
  if (placement.policy == PlacementPolicy::Const && placement.budgetBytes == 0)
    printWarning("--placement const has no --device-memory, so everything stays on the device");
  if ((command.steersUpdate() || command.linkGigabytesPerSecond > 0) &&
      (!placement.mayOffload() || placement.policy == PlacementPolicy::Cuda))
    printWarning("--offloaded-update, --link-bandwidth and --host-bandwidth have no effect while "
                 "everything stays on the device");
  if (!command.layout.empty() && options.mesh.ranks() == 1)
    printWarning(fmt::format("--layout {} has no effect on one rank; see --mesh", command.layout));
}

} // namespace

Result<CompileOptions> optionsFor(const CompileCommand &command) {
  LLMC_TRY(checkTrainingFlags(command));
  CompileOptions options{.dataType = command.dataType,
                         .quantize = command.quantize,
                         .cacheCodes = command.cacheCodes,
                         .maxSequenceLength = command.maxSequenceLength,
                         .prefillChunk = command.prefillChunk,
                         .fusion = {.rope = !command.noRopeFusion,
                                    .biasActivation = !command.noBiasActivationFusion,
                                    .projectionMerging = !command.noProjectionMerging,
                                    .residualNorm = !command.noResidualNormFusion,
                                    .any = !command.noFusion,
                                    .tunedMatmuls = !command.noTunedMatmuls}};
  LLMC_ASSIGN(options.target, chooseArchitecture(command));
  LLMC_ASSIGN(options.placement, placementFor(command, options.target));
  options.maxBatch = command.maxBatch;
  LLMC_ASSIGN(options.mesh, Mesh::parse(command.mesh).within("--mesh"));
  options.layout = command.layout;
  if (!command.train.empty())
    options.training = command.train == "full" ? TrainingKind::Full : TrainingKind::Lora;
  options.loraRank = command.loraRank > 0 ? command.loraRank : options.loraRank;
  options.adapterSlots = command.adapters;
  options.loraTargets = command.loraTargets;
  options.loraDropout = command.loraDropout;
  options.dropout = !command.noDropout;
  if (command.recompute == "full")
    options.recomputedLayers = kAllLayers;
  options.bucketSize = command.bucketSize.value_or(options.bucketSize);
  options.contextBuckets = command.lengthBuckets;
  warnOfIdleFlags(command, options);
  return options;
}

Planning planningFor(const CompileCommand &command, const Architecture &target) {
  return {.device = command.device,
          .choosesRecomputation = command.recompute == "auto",
          .freeBytes = [isCuda = target.isCuda()] { return freeBytesHere(isCuda); },
          .tell = [](const std::string &line) { fmt::print(stderr, "{}\n", line); },
          .warn = printWarning};
}

} // namespace llmc
