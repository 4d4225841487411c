// Entry points for errors, the device and its primary context.
#include "test/cuda-standin/driver/Context.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace llmc::standin {
namespace {

std::recursive_mutex lock;
bool initialised = false;
int retainCount = 0;
/// Never destroyed at exit, when a program's own static objects may still need it.
Context *primary = nullptr;
thread_local bool isCurrent = false;

CUcontext primaryHandle() { return reinterpret_cast<CUcontext>(&primary); }

uint64_t environmentNumber(const char *name, uint64_t otherwise) {
  const char *text = std::getenv(name);
  return text ? std::strtoull(text, nullptr, 10) : otherwise;
}

const char *nameOf(CUresult code) {
#define LLMC_NAME(error)                                                                           \
  case error:                                                                                      \
    return #error;
  switch (code) {
    LLMC_NAME(CUDA_SUCCESS)
    LLMC_NAME(CUDA_ERROR_INVALID_VALUE)
    LLMC_NAME(CUDA_ERROR_OUT_OF_MEMORY)
    LLMC_NAME(CUDA_ERROR_NO_DEVICE)
    LLMC_NAME(CUDA_ERROR_NO_BINARY_FOR_GPU)
    LLMC_NAME(CUDA_ERROR_INVALID_PTX)
    LLMC_NAME(CUDA_ERROR_INVALID_HANDLE)
    LLMC_NAME(CUDA_ERROR_NOT_FOUND)
    LLMC_NAME(CUDA_ERROR_ILLEGAL_ADDRESS)
    LLMC_NAME(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)
    LLMC_NAME(CUDA_ERROR_LAUNCH_TIMEOUT)
    LLMC_NAME(CUDA_ERROR_ILLEGAL_INSTRUCTION)
    LLMC_NAME(CUDA_ERROR_MISALIGNED_ADDRESS)
    LLMC_NAME(CUDA_ERROR_INVALID_ADDRESS_SPACE)
    LLMC_NAME(CUDA_ERROR_LAUNCH_FAILED)
    LLMC_NAME(CUDA_ERROR_NOT_SUPPORTED)
    LLMC_NAME(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
  default:
    return nullptr;
  }
#undef LLMC_NAME
}

} // namespace

const Settings &Settings::get() {
  static const Settings settings = [] {
    Settings read;
    read.computeCapability = environmentNumber("LLMC_STANDIN_SM", read.computeCapability);
    read.driverVersion = environmentNumber("LLMC_STANDIN_DRIVER", read.driverVersion);
    read.memoryBytes = environmentNumber("LLMC_STANDIN_MEMORY_MIB", read.memoryBytes >> 20) << 20;
    read.gpus = environmentNumber("LLMC_STANDIN_GPUS", read.gpus);
    read.seed = environmentNumber("LLMC_STANDIN_SEED", read.seed);
    return read;
  }();
  return settings;
}

uint32_t Settings::maxSharedBytes() const {
  return (computeCapability == 90 ? 227 : computeCapability == 80 ? 163 : 99) << 10;
}

void report(std::string_view message) { fmt::print(stderr, "cuda stand-in: {}\n", message); }

CUresult inContext(const char *entryPoint, const std::function<void(Context &)> &body) {
  const std::scoped_lock guard(lock);
  try {
    if (!primary || !isCurrent)
      fault(CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    if (primary->stickyError == CUDA_SUCCESS)
      body(*primary);
    return primary->stickyError;
  } catch (const Fault &thrown) {
    if (thrown.sticky) {
      primary->stickyError = thrown.code;
      report(thrown.message);
    } else if (!thrown.message.empty()) {
      report(fmt::format("{}: {}", entryPoint, thrown.message));
    }
    return thrown.code;
  }
}

} // namespace llmc::standin

using namespace llmc::standin;

CUresult cuInit(unsigned flags) {
  const int capability = Settings::get().computeCapability;
  if (capability != 80 && capability != 86 && capability != 89 && capability != 90) {
    report("LLMC_STANDIN_SM must be 80, 86, 89 or 90");
    return CUDA_ERROR_NO_DEVICE;
  }
  if (Settings::get().driverVersion == 0)
    return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  const std::scoped_lock guard(lock);
  initialised = true;
  return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int *version) {
  *version = Settings::get().driverVersion;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name) {
  *name = nameOf(code);
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult, const char **description) {
  *description = "the stand-in refused";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  const std::scoped_lock guard(lock);
  *device = ordinal;
  if (!initialised)
    return CUDA_ERROR_NOT_INITIALIZED;
  return ordinal >= 0 && ordinal < Settings::get().gpus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  *count = Settings::get().gpus;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  *uuid = {{static_cast<char>(device)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
  std::snprintf(name, size, "CUDA stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
  *bytes = Settings::get().memoryBytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  const Settings &settings = Settings::get();
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    *value = settings.computeCapability / 10;
    return CUDA_SUCCESS;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    *value = settings.computeCapability % 10;
    return CUDA_SUCCESS;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    *value = settings.maxSharedBytes();
    return CUDA_SUCCESS;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    *value = settings.multiprocessors;
    return CUDA_SUCCESS;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    *value = 1024; // Keeps whatever is sized to overflow the cache small.
    return CUDA_SUCCESS;
  default:
    report(fmt::format("device attribute {} is unknown", static_cast<int>(attribute)));
    return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  const std::scoped_lock guard(lock);
  if (!initialised)
    return CUDA_ERROR_NOT_INITIALIZED;
  if (retainCount++ == 0)
    primary = new Context;
  primary->device = device;
  *context = primaryHandle();
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  const std::scoped_lock guard(lock);
  if (retainCount == 0)
    return CUDA_ERROR_INVALID_CONTEXT;
  if (--retainCount == 0)
    delete std::exchange(primary, nullptr);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = isCurrent ? primaryHandle() : nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  isCurrent = context == primaryHandle();
  return isCurrent || !context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}
