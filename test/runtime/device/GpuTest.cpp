#include "test/runtime/device/GpuTest.h"

#include "kernels/cuda/plan/Nvrtc.h"

#include <map>
#include <numeric>

namespace llmc::test {
namespace {

constexpr char kPrelude[] = R"(
#define KERNEL extern "C" __global__ void

__device__ void waitForPredecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ unsigned sharedAddress(const void *pointer) { return __cvta_generic_to_shared(pointer); }
)";

} // namespace

void GpuTest::SetUp() {
  if (!cudaComputeCapability())
    GTEST_SKIP() << "there is no GPU and no stand-in for one";
  ASSERT_OK_AND_ASSIGN(device_, openCudaDevice());
}

Status GpuTest::load(const std::string &source) {
  static std::map<std::string, CudaBinary> compiled;
  const int capability = *cudaComputeCapability();
  if (!compiled.contains(source))
    compiled[source] = compileWithNvrtc(kPrelude + source, capability);
  const CudaBinary &binary = compiled[source];
  if (!binary.error.empty())
    return Status::failure(binary.error);
  const CodeModule module{binary.cubin, binary.ptx};
  return device_->loadCode({&module, 1}, fmt::format("sm_{}", capability));
}

DeviceAddress GpuTest::reserve(int64_t bytes, bool pinned) {
  auto allocation = pinned ? device_->allocatePinned(bytes) : device_->allocate(bytes);
  EXPECT_OK(allocation);
  return allocation.ok() ? allocations_.emplace_back(*std::move(allocation))->address() : 0;
}

BoundCommand GpuTest::dispatch(Launch launch, std::vector<uint64_t> arguments, int64_t blocks,
                               int32_t module) {
  launch.module = module;
  return {.launch = &launches_.emplace_back(std::move(launch)),
          .grid = {blocks, 1, 1},
          .arguments = std::move(arguments)};
}

Status GpuTest::run(const std::vector<BoundCommand> &commands) {
  LLMC_ASSIGN(const auto executable, device_->prepare(commands));
  LLMC_TRY(executable->launch());
  return device_->synchronize();
}

BoundCommand onStream(int32_t stream, BoundCommand command) {
  command.stream = stream;
  return command;
}

BoundCommand copyCommand(DeviceAddress source, DeviceAddress destination, uint64_t bytes) {
  return {.kind = Command::Kind::Copy, .arguments = {source, destination, bytes}};
}

BoundCommand recordEvent(int32_t stream, int32_t event) {
  return {Command::Kind::Record, stream, event};
}

BoundCommand waitForEvent(int32_t stream, int32_t event) {
  return {Command::Kind::Wait, stream, event};
}

std::vector<int32_t> counting(size_t count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

} // namespace llmc::test
