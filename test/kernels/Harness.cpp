#include "test/kernels/Harness.h"

#include "kernels/cpu/InstructionSet.h"
#include "kernels/cuda/plan/HopperLibraries.h"
#include "kernels/cuda/plan/Nvrtc.h"
#include "runtime/base/Files.h"
#include "runtime/device/Binding.h"

#include <future>

namespace llmc::test {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxCodeBytes = uint64_t{1} << 28;
/// Odd, so that no split of the work is even by luck.
constexpr int kCpuThreads = 3;

fs::path programFolder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

/// Keeps NVRTC's results beside the program.
Result<CodeModule> compileCached(const std::string &source, int capability) {
  const std::string key = fmt::format("{} {} {}", nvrtcFingerprint(), capability, source);
  const fs::path folder = programFolder() / "kernel-cache";
  const std::string stem = folder / fmt::format("{:016x}", std::hash<std::string>()(key));
  const auto cubin = readFile(stem + ".cubin", kMaxCodeBytes);
  const auto ptx = readFile(stem + ".ptx", kMaxCodeBytes);
  if (cubin.ok() && ptx.ok())
    return CodeModule{*cubin, *ptx};

  const CudaBinary binary = compileWithNvrtc(source, capability);
  if (!binary.error.empty())
    return fail("{}", binary.error);
  fs::create_directories(folder);
  LLMC_TRY(writeFileAtomically(stem + ".cubin", binary.cubin));
  LLMC_TRY(writeFileAtomically(stem + ".ptx", binary.ptx));
  return CodeModule{binary.cubin, binary.ptx};
}

const char *instructionSetOf(KernelTarget target) {
  constexpr const char *kNames[] = {"avx512-bf16", "avx512-vnni", "avx512",
                                    "avx-vnni",    "avx2",        "portable"};
  return kNames[static_cast<int>(target)];
}

/// Copies of host bytes on a device. On the CPU each is followed by NaNs that must stay as they
/// are. The CUDA stand-in checks every access itself, and does that best with exact sizes.
class DeviceBuffers {
public:
  DeviceBuffers(Device &device, bool guarded)
      : device_(device), guard_(guarded ? 512 : 0, '\xff') {}

  Result<DeviceAddress> reserve(int64_t bytes) {
    LLMC_ASSIGN(auto allocation, device_.allocate(std::max<int64_t>(bytes + guard_.size(), 1)));
    return allocations_.emplace_back(std::move(allocation))->address();
  }

  Result<DeviceAddress> place(const std::string &bytes) {
    LLMC_ASSIGN(const DeviceAddress address, reserve(std::ssize(bytes)));
    if (const std::string all = bytes + guard_; !all.empty()) {
      LLMC_TRY(device_.upload(address, all.data(), std::ssize(all)));
      LLMC_TRY(device_.synchronize());
    }
    return address;
  }

  Status fetch(DeviceAddress address, Operand &operand) {
    std::string all(operand.bytes.size() + guard_.size(), '\0');
    if (!all.empty())
      LLMC_TRY(device_.download(all.data(), address, std::ssize(all)));
    LLMC_TRY(device_.synchronize());
    if (!all.ends_with(guard_))
      return fail("written past its end");
    all.resize(operand.bytes.size());
    if (!operand.writable && all != operand.bytes)
      return fail("changed");
    operand.bytes = std::move(all);
    return {};
  }

private:
  Device &device_;
  std::string guard_;
  std::vector<std::unique_ptr<Allocation>> allocations_;
};

std::string targetName(const testing::TestParamInfo<KernelTarget> &info) {
  constexpr const char *kNames[] = {"Avx512Bf16", "Avx512Vnni", "Avx512", "AvxVnni",
                                    "Avx2",       "Portable",   "Cuda"};
  return kNames[static_cast<int>(info.param)];
}

} // namespace

CodeModule cpuTestCode() {
  const auto binary = readFile(programFolder() / "libllmc_kernel_test_code.so", kMaxCodeBytes);
  EXPECT_TRUE(succeeded(binary.status()));
  return {binary.ok() ? *binary : ""};
}

void KernelTest::SetUp() {
  if (onCuda() && !cudaComputeCapability())
    GTEST_SKIP() << "there is no GPU and no stand-in for one";
  if (!onCuda()) {
    const cpu::InstructionSet &set = *std::ranges::find(
        cpu::instructionSets(), instructionSetOf(GetParam()), &cpu::InstructionSet::name);
    if (!set.isOffered())
      GTEST_SKIP() << "this host lacks the instruction set";
    cpu::useInstructionSet(set);
  }

  auto device = onCuda() ? openCudaDevice() : openCpuDevice(kCpuThreads);
  ASSERT_TRUE(succeeded(device.status()));
  device_ = *std::move(device);
  if (onCuda()) {
    library_ = makeCudaKernelLibrary(*cudaComputeCapability());
    training_ = makeCudaTrainingKernelLibrary(*cudaComputeCapability());
    return;
  }
  library_ = makeCpuKernelLibrary();
  training_ = makeCpuTrainingKernelLibrary();
  ASSERT_TRUE(succeeded(device_->loadCode(std::vector{cpuTestCode()}, "generic")));
}

void HopperKernelTest::SetUp() {
  if (const std::optional<int> capability = cudaComputeCapability();
      capability && *capability != 90)
    GTEST_SKIP() << "these kernels are for sm_90";
  KernelTest::SetUp();
  library_ = makeHopperKernelLibrary();
  training_ = makeHopperTrainingKernelLibrary();
}

void Fp8KernelTest::SetUp() {
  if (const std::optional<int> capability = cudaComputeCapability(); capability && *capability < 90)
    GTEST_SKIP() << "fp8 needs sm_90";
  KernelTest::SetUp();
}

void KernelTest::TearDown() { cpu::useInstructionSet(cpu::defaultInstructionSet()); }

Status KernelTest::load(RoutinePlan plan) {
  routine_ = std::move(plan.routine);
  if (!onCuda())
    return {};
  const int capability = *cudaComputeCapability();
  std::vector<std::future<Result<CodeModule>>> compiling;
  compiling.reserve(plan.sources.size());
  for (const std::string &source : plan.sources)
    compiling.push_back(std::async(std::launch::async, compileCached, source, capability));
  std::vector<CodeModule> modules;
  for (auto &future : compiling) {
    LLMC_ASSIGN(CodeModule module, future.get());
    modules.push_back(std::move(module));
  }
  return device_->loadCode(modules, fmt::format("sm_{}", capability));
}

std::set<int64_t> KernelTest::rowCounts(std::set<int64_t> counts, int64_t maxRows) const {
  for (const Variant &variant : routine_.variants)
    if (variant.maxRows < maxRows)
      counts.insert({variant.maxRows, variant.maxRows + 1});
  counts.erase(counts.upper_bound(maxRows), counts.end());
  return counts;
}

Status KernelTest::run(std::vector<Operand> &operands, const SymbolValues &sizes, bool decoding) {
  DeviceBuffers buffers(*device_, !onCuda());
  std::vector<DeviceAddress> addresses;
  for (const Operand &operand : operands) {
    if (operand.sameAs) {
      addresses.push_back(addresses[*operand.sameAs]);
      continue;
    }
    LLMC_ASSIGN(const DeviceAddress address, buffers.place(operand.bytes));
    addresses.push_back(address);
  }
  DispatchAddresses dispatch{addresses};
  Operand counters{std::string(routine_.counterBytes, '\0')};
  LLMC_ASSIGN(dispatch.counters, buffers.place(counters.bytes));
  // Left unwritten on CUDA, so that the stand-in reports a read of what no kernel wrote.
  Operand scratch = Operand::output(onCuda() ? 0 : routine_.scratchBytes);
  LLMC_ASSIGN(dispatch.scratch,
              onCuda() ? buffers.reserve(routine_.scratchBytes) : buffers.place(scratch.bytes));

  std::vector<BoundCommand> commands;
  LLMC_TRY(bindVariant(*device_, routine_.select(sizes.rows, decoding), dispatch, sizes, commands));
  LLMC_ASSIGN(const auto executable, device_->prepare(commands));
  LLMC_TRY(executable->launch());
  LLMC_TRY(device_->synchronize());

  for (size_t index = 0; index < operands.size(); ++index)
    if (!operands[index].sameAs)
      LLMC_TRY(buffers.fetch(addresses[index], operands[index])
                   .within(fmt::format("operand {}", index)));
  LLMC_TRY(buffers.fetch(dispatch.scratch, scratch).within("scratch"));
  return buffers.fetch(dispatch.counters, counters).within("counters");
}

INSTANTIATE_TEST_SUITE_P(, KernelTest,
                         testing::Values(KernelTarget::Avx512, KernelTarget::Avx2,
                                         KernelTarget::Portable, KernelTarget::Cuda),
                         targetName);
INSTANTIATE_TEST_SUITE_P(, HopperKernelTest, testing::Values(KernelTarget::Cuda), targetName);
INSTANTIATE_TEST_SUITE_P(, CpuKernelTest,
                         testing::Values(KernelTarget::Avx512, KernelTarget::Avx2,
                                         KernelTarget::Portable),
                         targetName);
INSTANTIATE_TEST_SUITE_P(, EncodedKernelTest,
                         testing::Values(KernelTarget::Avx512Bf16, KernelTarget::Avx512Vnni,
                                         KernelTarget::Avx512, KernelTarget::AvxVnni,
                                         KernelTarget::Avx2, KernelTarget::Portable,
                                         KernelTarget::Cuda),
                         targetName);
INSTANTIATE_TEST_SUITE_P(, EncodedCpuKernelTest,
                         testing::Values(KernelTarget::Avx512Bf16, KernelTarget::Avx512Vnni,
                                         KernelTarget::Avx512, KernelTarget::AvxVnni,
                                         KernelTarget::Avx2, KernelTarget::Portable),
                         targetName);
INSTANTIATE_TEST_SUITE_P(, Fp8KernelTest, testing::Values(KernelTarget::Cuda), targetName);

} // namespace llmc::test
