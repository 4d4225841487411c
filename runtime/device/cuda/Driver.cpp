#include "runtime/device/cuda/Driver.h"

#include "runtime/collectives/World.h"

#include <algorithm>

namespace llmc::cuda {
namespace {

Result<Driver> loadDriver() {
  LLMC_ASSIGN(const SharedLibrary library,
              SharedLibrary::open({"libcuda.so.1"}).within("no NVIDIA driver was found"));
  Driver entries;
  LLMC_DRIVER_ENTRIES(LLMC_RESOLVE_ENTRY)
  LLMC_TRY(entries.check(entries.cuInit(0), "starting the NVIDIA driver"));
  LLMC_TRY(entries.check(entries.cuDriverGetVersion(&entries.version),
                         "asking for the NVIDIA driver's version"));
  return entries;
}

} // namespace

Result<const Driver *> Driver::load() {
  static const Result<Driver> driver = loadDriver();
  if (!driver.ok())
    return driver.status();
  return &*driver;
}

Status Driver::check(CUresult result, std::string_view action) const {
  if (result == CUDA_SUCCESS)
    return {};
  const char *name = nullptr;
  const char *description = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &description) != CUDA_SUCCESS)
    return fail("{}: CUDA error {}", action, static_cast<int>(result));
  return fail("{}: {} ({})", action, description, name);
}

Result<int> Driver::attribute(CUdevice_attribute which, int ordinal) const {
  CUdevice device = 0;
  LLMC_TRY(check(cuDeviceGet(&device, ordinal), "finding a GPU"));
  int value = 0;
  LLMC_TRY(check(cuDeviceGetAttribute(&value, which, device), "asking about the GPU"));
  return value;
}

Result<int> Driver::computeCapability(int ordinal) const {
  LLMC_ASSIGN(const int major, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal));
  LLMC_ASSIGN(const int minor, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal));
  return major * 10 + minor;
}

Result<std::string> Driver::matmulName(int ordinal) const {
  CUdevice device = 0;
  LLMC_TRY(check(cuDeviceGet(&device, ordinal), "finding a GPU"));
  char name[256] = {};
  LLMC_TRY(check(cuDeviceGetName(name, sizeof name, device), "naming the GPU"));
  return std::string(name);
}

// If one of these calls fails, so does the call in the scope, and that one is checked.
ContextScope::ContextScope(const Driver &driver, CUcontext context) : driver_(driver) {
  driver.cuCtxGetCurrent(&callers_);
  driver.cuCtxSetCurrent(context);
}

ContextScope::~ContextScope() { driver_.cuCtxSetCurrent(callers_); }

Result<std::unique_ptr<Gpu>> Gpu::open(int ordinal) {
  LLMC_ASSIGN(const Driver *driver, Driver::load());
  std::unique_ptr<Gpu> gpu(new Gpu(*driver, ordinal));
  LLMC_ASSIGN(gpu->computeCapability_, driver->computeCapability(ordinal));
  LLMC_TRY(gpu->check(driver->cuDeviceGet(&gpu->device_, ordinal), "finding a GPU"));
  LLMC_ASSIGN(gpu->name_, driver->matmulName(ordinal));
  LLMC_ASSIGN(gpu->multiprocessors_, gpu->attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  // cuBLASLt works in the primary context, and so does a program that embeds the runtime.
  LLMC_TRY(gpu->check(driver->cuDevicePrimaryCtxRetain(&gpu->context_, gpu->device_),
                      "opening " + gpu->name_));
  LLMC_ASSIGN(gpu->queue_, gpu->makeStream());
  return gpu;
}

Gpu::~Gpu() {
  queue_.reset();
  if (context_)
    driver_.cuDevicePrimaryCtxRelease(device_);
}

Status Gpu::synchronize() const {
  return check(waitForStep([&] { return api()->cuStreamSynchronize(queue()); }),
               "running on the GPU");
}

Result<Owned<CUstream>> Gpu::makeStream() const {
  CUstream stream = nullptr;
  LLMC_TRY(check(api()->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream"));
  return Owned<CUstream>(stream, [this](CUstream handle) { api()->cuStreamDestroy(handle); });
}

Result<Owned<CUevent>> Gpu::makeEvent() const {
  CUevent event = nullptr;
  LLMC_TRY(check(api()->cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "making an event"));
  return Owned<CUevent>(event, [this](CUevent handle) { api()->cuEventDestroy(handle); });
}

Result<int64_t> Gpu::freeBytes() const {
  size_t free = 0;
  size_t total = 0;
  LLMC_TRY(check(api()->cuMemGetInfo(&free, &total), "asking for the GPU's free memory"));
  return static_cast<int64_t>(free);
}

Result<Owned<void *>> Gpu::allocate(int64_t bytes) const {
  CUdeviceptr address = 0;
  // The driver refuses a size of zero.
  const CUresult result = api()->cuMemAlloc(&address, std::max<int64_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    LLMC_ASSIGN(const int64_t free, freeBytes());
    return fail("{} is out of memory: {} bytes are needed and {} are free", name_, bytes, free);
  }
  LLMC_TRY(check(result, "allocating GPU memory"));
  return Owned<void *>(reinterpret_cast<void *>(address), [this](void *memory) {
    api()->cuStreamSynchronize(queue());
    api()->cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
  });
}

Result<Owned<void *>> Gpu::allocatePinned(int64_t bytes) const {
  void *pointer = nullptr;
  LLMC_TRY(check(api()->cuMemHostAlloc(&pointer, std::max<int64_t>(bytes, 1), 0),
                 fmt::format("pinning {} bytes of host memory", bytes)));
  return Owned<void *>(pointer, [this](void *memory) {
    api()->cuStreamSynchronize(queue());
    api()->cuMemFreeHost(memory);
  });
}

} // namespace llmc::cuda
