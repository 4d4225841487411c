#include "runtime/device/cuda/Kernels.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace llmc::cuda {
namespace {

constexpr int kFirstWithDependentLaunch = 90;
/// Before CUDA 12.3, a graph has no edge that lets a kernel start early.
constexpr int kFirstDriverWithDependentNodes = 12030;
constexpr int64_t kGridLimits[] = {2147483647, 65535, 65535};

/// 90 for "sm_90" and "sm_90a".
Result<int> capabilityOf(std::string_view architecture) {
  int capability = 0;
  if (!architecture.starts_with("sm_") ||
      std::from_chars(architecture.begin() + 3, architecture.end(), capability).ec != std::errc())
    return fail("the code is for {}, which is no NVIDIA GPU", architecture);
  return capability;
}

/// A fault that goes away under this switch is a race, and not a kernel's arithmetic.
bool dependentLaunchIsOff() {
  const char *setting = std::getenv("LLMC_DEPENDENT_LAUNCH");
  return setting && std::string_view(setting) == "0";
}

} // namespace

Status Kernels::load(std::span<const CodeModule> modules, std::string_view architecture) {
  LLMC_ASSIGN(const int needed, capabilityOf(architecture));
  const int present = gpu_.computeCapability();
  if (present < needed)
    return fail("the code is for {}, but {} is sm_{}: compile again with --arch sm_{}",
                architecture, gpu_.name(), present, present);

  std::vector<Owned<CUmodule>> loaded;
  for (const CodeModule &code : modules) {
    // A cubin runs only within its own major version.
    LLMC_ASSIGN(Owned<CUmodule> module, loadModule(code, needed / 10 == present / 10));
    loaded.push_back(std::move(module));
  }
  firstModule_ = modules_.size();
  std::ranges::move(loaded, std::back_inserter(modules_));
  kernels_.clear();
  // Code for an older GPU has no dependency wait in it, wherever it runs.
  hasDependentLaunch_ = needed >= kFirstWithDependentLaunch &&
                        gpu_.api()->version >= kFirstDriverWithDependentNodes &&
                        !dependentLaunchIsOff();
  return {};
}

Result<Owned<CUmodule>> Kernels::loadModule(const CodeModule &code, bool binaryMayFit) const {
  const ContextScope api = gpu_.api();
  CUmodule module = nullptr;
  char log[1024] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  const auto loadImage = [&](const std::string &image) {
    void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
    return api->cuModuleLoadDataEx(&module, image.c_str(), std::size(options), options, values);
  };

  CUresult result = CUDA_ERROR_NO_BINARY_FOR_GPU;
  if (binaryMayFit && !code.binary.empty())
    result = loadImage(code.binary);
  if (result == CUDA_ERROR_NO_BINARY_FOR_GPU && !code.ptx.empty())
    result = loadImage(code.ptx);

  const Status status = gpu_.check(result, "loading code on " + gpu_.name());
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_INVALID_IMAGE)
    return fail("{}; the NVIDIA driver may be older than the CUDA Toolkit that made the code",
                status.message());
  if (const std::string_view text = log; !status.ok() && !text.empty())
    return fail("{}: {}", status.message(), text.substr(0, text.find('\n')));
  LLMC_TRY(status);
  return Owned<CUmodule>(module, [this](CUmodule handle) { gpu_.api()->cuModuleUnload(handle); });
}

Status Kernels::ready(const Launch &launch) {
  const size_t count = modules_.size() - firstModule_;
  if (launch.module < 0 || static_cast<size_t>(launch.module) >= count)
    return fail("kernel {} is in module {}, but {} are loaded", launch.name, launch.module, count);

  const ContextScope api = gpu_.api();
  Kernel &kernel = kernels_[{launch.module, launch.name}];
  if (!kernel.function) {
    CUmodule module = modules_[firstModule_ + launch.module].get();
    LLMC_TRY(gpu_.check(api->cuModuleGetFunction(&kernel.function, module, launch.name.c_str()),
                        "finding kernel " + launch.name));
  }
  // Static shared memory counts towards the 48 KiB that need no grant, so always ask.
  if (launch.sharedBytes > kernel.grantedSharedBytes) {
    if (api->cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                launch.sharedBytes) != CUDA_SUCCESS) {
      LLMC_ASSIGN(const int limit,
                  gpu_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
      return fail("kernel {} needs {} bytes of dynamic shared memory, and a block on {} has {} in "
                  "all: compile again with --arch sm_{}",
                  launch.name, launch.sharedBytes, gpu_.name(), limit, gpu_.computeCapability());
    }
    kernel.grantedSharedBytes = launch.sharedBytes;
  }
  return {};
}

Status Kernels::launch(const BoundCommand &command, CUstream stream, bool followsKernel) const {
  const Launch &launch = *command.launch;
  for (size_t axis = 0; axis < command.grid.size(); ++axis)
    if (command.grid[axis] < 1 || command.grid[axis] > kGridLimits[axis])
      return fail("kernel {} has {} blocks along {}, and a grid takes 1 to {}", launch.name,
                  command.grid[axis], "xyz"[axis], kGridLimits[axis]);

  CUlaunchAttribute startEarly{};
  startEarly.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  startEarly.value.programmaticStreamSerializationAllowed = 1;

  CUlaunchConfig config{};
  config.gridDimX = command.grid[0];
  if (launch.persistent)
    config.gridDimX = std::min<int64_t>(command.grid[0], gpu_.multiprocessors() / 2 * 2);
  config.gridDimY = command.grid[1];
  config.gridDimZ = command.grid[2];
  config.blockDimX = launch.threads;
  config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = launch.sharedBytes;
  config.hStream = stream;
  if (launch.dependent && followsKernel && hasDependentLaunch_) {
    config.attrs = &startEarly;
    config.numAttrs = 1;
  }

  // As one block of bytes, the arguments suit one struct and many 8-byte parameters alike.
  size_t bytes = command.arguments.size() * sizeof(uint64_t);
  void *block[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, const_cast<uint64_t *>(command.arguments.data()),
                   CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  CUfunction function = kernels_.at({launch.module, launch.name}).function;
  return gpu_.check(
      gpu_.api()->cuLaunchKernelEx(&config, function, nullptr, bytes ? block : nullptr),
      "launching " + launch.name);
}

} // namespace llmc::cuda
