// Entry points that load modules and launch their kernels.
#include "test/cuda-standin/driver/Context.h"

#include <cstdlib>

using namespace llmc::standin;

namespace {

constexpr int64_t kSharedBytesWithoutGrant = 48 << 10;

struct LoadedKernel {
  const Function *declaration;
  Kernel code;
  int64_t staticSharedBytes = 0;
  int64_t maxDynamicSharedBytes = 0;
};

struct LoadedModule {
  explicit LoadedModule(const char *text) : ptx(text) {}

  Module ptx;
  std::map<std::string_view, CUfunction> kernels;
};

CUfunction loadKernel(Context &context, const Module &module, const Function &function) {
  auto kernel = std::make_shared<LoadedKernel>(LoadedKernel{&function});
  try {
    kernel->code = decodeKernel(module, function);
  } catch (const Fault &thrown) {
    throw Fault{.code = thrown.code,
                .message = fmt::format("kernel {}: {}", function.name, thrown.message),
                .sticky = true};
  }
  for (const SharedRange &variable : kernel->code.sharedVariables)
    kernel->staticSharedBytes += variable.bytes;
  kernel->maxDynamicSharedBytes = kSharedBytesWithoutGrant - kernel->staticSharedBytes;
  CUfunction handle = nullptr;
  context.publish(&handle, std::move(kernel));
  return handle;
}

void checkShape(const LoadedKernel &kernel, const Grid &grid) {
  const auto [x, y, z] = grid.blocks;
  const std::string &name = kernel.code.name;
  if (x == 0 || y == 0 || z == 0 || x >= 1U << 31 || y > 65535 || z > 65535)
    fault(CUDA_ERROR_INVALID_VALUE, "kernel {}: a grid of {} x {} x {} is illegal", name, x, y, z);

  const std::array<int64_t, 3> shape{grid.threads[0], grid.threads[1], grid.threads[2]};
  const Function &declaration = *kernel.declaration;
  const bool fits = shape[0] <= 1024 && shape[1] <= 1024 && shape[2] <= 64;
  const int64_t threads = fits ? shape[0] * shape[1] * shape[2] : 0;
  if (threads == 0 || threads > declaration.maxThreads ||
      declaration.requiredThreads.value_or(shape) != shape)
    fault(CUDA_ERROR_INVALID_VALUE,
          "kernel {}: a block of {} x {} x {} threads is illegal, or not what the kernel declares",
          name, shape[0], shape[1], shape[2]);

  if (grid.dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    fault(CUDA_ERROR_INVALID_VALUE, "kernel {}: {} bytes of dynamic shared memory exceed its {}",
          name, grid.dynamicSharedBytes, kernel.maxDynamicSharedBytes);
}

/// Like the driver, this takes a block that is short. Reading past its end is a fault.
std::vector<std::byte> parameterBlock(const Kernel &kernel, void **extra) {
  const std::byte *data = nullptr;
  size_t bytes = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      data = static_cast<const std::byte *>(extra[1]);
    else
      bytes = *static_cast<const size_t *>(extra[1]);
  }
  if (bytes > kernel.parameterBytes || (bytes == 0 && kernel.parameterBytes > 0))
    fault(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "kernel {} takes {} bytes of parameters, not {}",
          kernel.name, kernel.parameterBytes, bytes);
  return {data, data + bytes};
}

bool mayStartEarly(const CUlaunchConfig &config) {
  bool early = false;
  for (const CUlaunchAttribute &attribute : std::span(config.attrs, config.numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
        Settings::get().computeCapability < 90)
      fault(CUDA_ERROR_NOT_SUPPORTED, "this GPU has no launch attribute {}",
            static_cast<int>(attribute.id));
    // Such a driver takes it outside a capture, where llmc launches nothing that has it.
    if (Settings::get().driverVersion < 12030)
      fault(CUDA_ERROR_NOT_SUPPORTED, "this driver's graphs have no dependent launch");
    early = attribute.value.programmaticStreamSerializationAllowed;
  }
  return early;
}

} // namespace

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *image, unsigned, CUjit_option *,
                            void **) {
  return inContext(__func__, [&](Context &context) {
    const auto *text = static_cast<const char *>(image);
    if (std::string_view(text).starts_with("\177ELF"))
      throw Fault{CUDA_ERROR_NO_BINARY_FOR_GPU};
    auto module = std::make_shared<LoadedModule>(text);
    const std::string target(module->ptx.target);
    const int capability = Settings::get().computeCapability;
    if (!target.starts_with("sm_") || std::strtol(&target[3], nullptr, 10) > capability)
      fault(CUDA_ERROR_INVALID_PTX, "PTX for `{}` cannot run on sm_{}", target, capability);
    for (auto &[name, variable] : module->ptx.variables)
      if (variable.space == Space::Global)
        variable.address =
            context.memory.allocateInitialised(variable.bytes, variable.initialBytes);
    context.publish(handle, std::move(module));
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return inContext(__func__, [&](Context &context) {
    context.queue.finishAll();
    const LoadedModule &module = *context.find<LoadedModule>(handle);
    for (const auto &[name, kernel] : module.kernels)
      context.destroy<LoadedKernel>(kernel);
    for (const auto &[name, variable] : module.ptx.variables)
      if (variable.space == Space::Global)
        context.memory.free(variable.address, false);
    context.destroy<LoadedModule>(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule handle, const char *name) {
  return inContext(__func__, [&](Context &context) {
    LoadedModule &module = *context.find<LoadedModule>(handle);
    const auto found = module.ptx.functions.find(name);
    if (found == module.ptx.functions.end() || !found->second.isKernel)
      throw Fault{CUDA_ERROR_NOT_FOUND};
    if (!module.kernels.contains(found->first))
      module.kernels[found->first] = loadKernel(context, module.ptx, found->second);
    *kernel = module.kernels[found->first];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return inContext(__func__, [&](Context &context) {
    LoadedKernel &kernel = *context.find<LoadedKernel>(handle);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      fault(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is unknown", static_cast<int>(attribute));
    if (value < 0 || kernel.staticSharedBytes + value > Settings::get().maxSharedBytes())
      throw Fault{CUDA_ERROR_INVALID_VALUE};
    kernel.maxDynamicSharedBytes = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **parameters,
                          void **extra) {
  return inContext(__func__, [&](Context &context) {
    const std::shared_ptr<LoadedKernel> &kernel = context.find<LoadedKernel>(handle);
    if (parameters)
      fault(CUDA_ERROR_NOT_SUPPORTED, "parameters are known only as one block, in `extra`");
    const Grid grid{&kernel->code,
                    {config->gridDimX, config->gridDimY, config->gridDimZ},
                    {config->blockDimX, config->blockDimY, config->blockDimZ},
                    config->sharedMemBytes,
                    parameterBlock(kernel->code, extra),
                    mayStartEarly(*config)};
    checkShape(*kernel, grid);
    const auto run = [grid, &context, loaded = std::weak_ptr(kernel)](const Accessor &accessor) {
      if (loaded.expired())
        undefined("its module has been unloaded");
      context.interpreter.run(grid, accessor);
    };
    context.queue.submit(context.stream(config->hStream),
                         {grid.dependent ? Work::Kind::DependentKernel : Work::Kind::Kernel,
                          "kernel " + kernel->code.name, run});
  });
}
