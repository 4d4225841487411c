#include "runtime/device/cuda/Survey.h"

#include "kernels/toolkit/Toolkit.h"
#include "runtime/base/Quantities.h"
#include "runtime/device/cuda/Cublas.h"
#include "runtime/device/cuda/Nccl.h"

namespace llmc {
namespace cuda {
namespace {

/// cuBLASLt and NCCL both give 13.1.2 as 130102.
std::string describeLibrary(size_t version, const void *function) {
  return fmt::format("{}.{}.{}, {}", version / 10000, version / 100 % 100, version % 100,
                     libraryFileOf(function));
}

Result<std::string> describeCublas() {
  LLMC_ASSIGN(const SharedLibrary library, openCublas());
  size_t (*getVersion)() = nullptr;
  LLMC_TRY(library.resolve("cublasLtGetVersion", getVersion));
  return describeLibrary(getVersion(), reinterpret_cast<void *>(getVersion));
}

Result<std::string> describeNccl() {
  LLMC_ASSIGN(const SharedLibrary library, openNccl());
  int (*getVersion)(int *) = nullptr;
  LLMC_TRY(library.resolve("ncclGetVersion", getVersion));
  int version = 0;
  getVersion(&version);
  return describeLibrary(version, reinterpret_cast<void *>(getVersion));
}

/// The file's name ends in the driver's own version.
std::string describeDriver(const Driver &driver) {
  return fmt::format("for CUDA {}.{}, {}", driver.version / 1000, driver.version % 1000 / 10,
                     libraryFileOf(reinterpret_cast<void *>(driver.cuInit)));
}

Result<std::string> describeGpu(const Driver &driver, int ordinal) {
  LLMC_ASSIGN(const std::string name, driver.matmulName(ordinal));
  LLMC_ASSIGN(const int capability, driver.computeCapability(ordinal));
  LLMC_ASSIGN(const int multiprocessors,
              driver.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal));
  CUdevice device = 0;
  size_t bytes = 0;
  LLMC_TRY(driver.check(driver.cuDeviceGet(&device, ordinal), "finding a GPU"));
  LLMC_TRY(driver.check(driver.cuDeviceTotalMem(&bytes, device), "asking for the GPU's memory"));
  return fmt::format("{}, sm_{}, {} multiprocessors, {}", name, capability, multiprocessors,
                     describeBytes(static_cast<int64_t>(bytes)));
}

} // namespace
} // namespace cuda

void surveyCuda(const std::function<void(const MachinePart &)> &report) {
  if (const Result<const cuda::Driver *> driver = cuda::Driver::load(); driver.ok()) {
    report({"driver", cuda::describeDriver(**driver)});
    int count = 0;
    if (const Status counted =
            (*driver)->check((*driver)->cuDeviceGetCount(&count), "counting the GPUs");
        !counted.ok())
      report({"GPU", counted});
    for (int ordinal = 0; ordinal < count; ++ordinal)
      report({fmt::format("GPU {}", ordinal), cuda::describeGpu(**driver, ordinal)});
  } else {
    report({"driver", driver.status()});
  }
  report({"cuBLASLt", cuda::describeCublas()});
  report({"NCCL", cuda::describeNccl()});
}

bool hasNoGpu() {
  const Result<cuda::SharedLibrary> driver = cuda::SharedLibrary::open({"libcuda.so.1"});
  decltype(&cuInit) start = nullptr;
  return !driver.ok() ||
         (driver->resolve("cuInit", start).ok() && start(0) == CUDA_ERROR_NO_DEVICE);
}

} // namespace llmc
