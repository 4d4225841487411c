// Takes the CUDA device's place in a build without the CUDA Toolkit.
#include "runtime/device/Device.h"
#include "runtime/device/cuda/Survey.h"

namespace llmc {

Result<std::unique_ptr<Device>> openCudaDevice(const Ranks & /*ranks*/) {
  return fail("this llmc was built without the CUDA Toolkit, so it cannot use a GPU");
}

std::optional<int> cudaComputeCapability() { return std::nullopt; }

void surveyCuda(const std::function<void(const MachinePart &)> &report) {
  report({"driver", openCudaDevice().status()});
}

bool hasNoGpu() { return true; }

} // namespace llmc
