#include "kernels/abi/LibraryCalls.h"
#include "kernels/cpu/Arguments.h"
#include "kernels/cuda/plan/Nvrtc.h"
#include "test/runtime/device/GpuTest.h"

#if LLMC_CUDA
#include "runtime/device/cuda/Driver.h"
#endif

#include <bit>

namespace llmc::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr char kKernels[] = R"(
KERNEL add(const int *input, int *output, long long amount) {
  waitForPredecessor();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  output[index] = input[index] + amount;
}

struct Arguments { int *output; long long first, second; };
KERNEL from_struct(Arguments arguments) { arguments.output[threadIdx.x] = threadIdx.x ? arguments.second : arguments.first; }

KERNEL count_blocks(int *output) { *output = gridDim.x; }

KERNEL through_shared(int *output, long long count) {
  extern __shared__ int staged[];
  for (int index = threadIdx.x; index < count; index += blockDim.x)
    staged[index] = index;
  __syncthreads();
  output[threadIdx.x] = staged[count - 1 - threadIdx.x];
}
)";

class CudaDevice : public GpuTest {
protected:
  BoundCommand add(DeviceAddress input, DeviceAddress output, uint64_t amount) {
    return dispatch({.name = "add", .threads = 64, .dependent = true}, {input, output, amount}, 2);
  }
  static constexpr int kCount = 128;
  static constexpr int kBytes = 4 * kCount;
};

TEST_F(CudaDevice, CopiesAndClearsInOrder) {
  const DeviceAddress first = place(counting(4));
  const DeviceAddress second = reserve(16);
  EXPECT_EQ(first % 256 + second % 256, 0U);
  ASSERT_OK(device_->copy(second, first, 16));
  ASSERT_OK(device_->zero(second + 4, 8));
  ASSERT_OK(device_->copy(second, first, 0));
  EXPECT_THAT(fetch<int32_t>(second, 4), ElementsAre(0, 0, 0, 3));
}

TEST_F(CudaDevice, AFenceFollowsTheWorkBeforeIt) {
  const DeviceAddress source = place(counting(3));
  auto *host = reinterpret_cast<int32_t *>(reserve(12, true));
  ASSERT_OK_AND_ASSIGN(const auto fence, device_->makeFence());
  ASSERT_OK(fence->wait());
  ASSERT_OK(device_->download(host, source, 12));
  ASSERT_OK(fence->record());
  ASSERT_OK(fence->wait());
  EXPECT_THAT(std::vector(host, host + 3), ElementsAre(0, 1, 2));
}

TEST_F(CudaDevice, SaysHowMuchMemoryIsMissingAndCarriesOn) {
  EXPECT_FAILURE(device_->allocate(int64_t{1} << 42), "out of memory", "4398046511104 bytes");
  EXPECT_OK(device_->allocate(0));
}

TEST_F(CudaDevice, PassesWordsToAStruct) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress output = reserve(8);
  ASSERT_OK(run({dispatch({.name = "from_struct", .threads = 2}, {output, 7, 9})}));
  EXPECT_THAT(fetch<int32_t>(output, 2), ElementsAre(7, 9));
}

TEST_F(CudaDevice, ReplaysAChainOfDependentKernels) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress a = place(std::vector<int32_t>(kCount));
  const DeviceAddress b = reserve(kBytes);
  const std::vector commands{add(a, b, 1), add(b, a, 10), add(a, b, 100), add(b, a, 1000)};
  ASSERT_OK_AND_ASSIGN(const auto graph, device_->prepare(commands));
  EXPECT_THAT(fetch<int32_t>(a, kCount), Each(0));
  for (int run = 0; run < 3; ++run)
    ASSERT_OK(graph->launch());
  EXPECT_THAT(fetch<int32_t>(a, kCount), Each(3333));
}

TEST_F(CudaDevice, EventsOrderStreamsAndAllStreamsEndWithTheGraph) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress a = place(std::vector<int32_t>(kCount));
  const DeviceAddress b = reserve(kBytes);
  const DeviceAddress c = reserve(kBytes);
  const std::vector commands{onStream(1, add(a, b, 1)),
                             recordEvent(1, 5),
                             waitForEvent(0, 5),
                             add(b, c, 10),
                             recordEvent(0, 5),
                             waitForEvent(2, 5),
                             onStream(2, copyCommand(c, a, kBytes))};
  ASSERT_OK_AND_ASSIGN(const auto graph, device_->prepare(commands));
  ASSERT_OK(graph->launch());
  ASSERT_OK(graph->launch());
  EXPECT_THAT(fetch<int32_t>(a, kCount), Each(22));
}

TEST_F(CudaDevice, RunsAHostTaskBetweenCopies) {
  const DeviceAddress logits = place<float>({0, 5, 1, 3});
  const DeviceAddress result = reserve(8);
  const DeviceAddress host = reserve(768, true);
  BoundCommand task = dispatch({.name = cpu::kRoutingKernel},
                               {host, host + 256, host + 512, 1, 4, 2, 0}, 1, kLibrary);
  task.kind = Command::Kind::HostTask;
  ASSERT_OK(run({copyCommand(logits, host, 16), task, copyCommand(host + 512, result, 8)}));
  EXPECT_THAT(fetch<int32_t>(result, 2), ElementsAre(1, 3));
}

TEST_F(CudaDevice, GrantsSharedMemoryUpToTheGpusLimit) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress output = reserve(8);
  const auto staging = [&](int32_t bytes) {
    return dispatch({.name = "through_shared", .threads = 2, .sharedBytes = bytes},
                    {output, bytes / 4U});
  };
  ASSERT_OK(run({staging(80000), staging(400)}));
  ASSERT_OK(run({staging(80000)}));
  EXPECT_THAT(fetch<int32_t>(output, 2), ElementsAre(19999, 19998));
  EXPECT_FAILURE(run({staging(400000)}), "through_shared", "400000 bytes");
  EXPECT_FAILURE(device_->loadLaunch(*staging(400000).launch, 0), "through_shared", "400000 bytes");
}

TEST_F(CudaDevice, AKernelAfterACopyAndAnEmptyMatmulIsNotDependent) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress a = place(std::vector<int32_t>(kCount, 5)), b = reserve(kBytes);
  const BoundCommand empty =
      dispatch({.name = kCublasMatmul}, {a, a, b, 0, 0, 8, 8, 0, 0}, 1, kLibrary);
  ASSERT_OK(run({copyCommand(a, b, kBytes), empty, add(b, a, 1)}));
  EXPECT_THAT(fetch<int32_t>(a, kCount), Each(6));
}

#if LLMC_CUDA
TEST_F(CudaDevice, APersistentGridHasNoMoreBlocksThanMultiprocessors) {
  ASSERT_OK(load(kKernels));
  ASSERT_OK_AND_ASSIGN(const auto gpu, cuda::Gpu::open());
  const DeviceAddress count = reserve(4);
  for (const int blocks : {2, 1000}) {
    ASSERT_OK(run({dispatch({.name = "count_blocks", .persistent = true}, {count}, blocks)}));
    EXPECT_EQ(fetch<int32_t>(count, 1)[0], std::min(blocks, gpu->multiprocessors() / 2 * 2));
  }
}

TEST_F(CudaDevice, LeavesTheCallersContextCurrent) {
  ASSERT_OK_AND_ASSIGN(const cuda::Driver *driver, cuda::Driver::load());
  ASSERT_EQ(driver->cuCtxSetCurrent(nullptr), CUDA_SUCCESS);
  ASSERT_OK(load(kKernels));
  const DeviceAddress a = place(std::vector<float>(kCount)), b = reserve(kBytes);
  ASSERT_OK(run({dispatch({.name = kCublasMatmul}, {a, a, b, 0, 8, 16, 8, 0, 0}, 1, kLibrary),
                 add(b, a, 1)}));
  ASSERT_OK(openCudaDevice());
  CUcontext current = nullptr;
  ASSERT_EQ(driver->cuCtxGetCurrent(&current), CUDA_SUCCESS);
  EXPECT_EQ(current, nullptr);
}
#endif

TEST_F(CudaDevice, RunsCodeForAnOlderGpuAndKeepsEarlierGraphsAlive) {
  const CudaBinary old =
      compileWithNvrtc("extern \"C\" __global__ void bump(int *value) { ++*value; }", 80);
  const CodeModule module{old.cubin, old.ptx};
  ASSERT_OK(device_->loadCode({&module, 1}, "sm_80"));
  const DeviceAddress value = place<int32_t>({0});
  // This code has no dependency wait, so it must not start early, whatever the launch says.
  const std::vector commands(2, dispatch({.name = "bump", .dependent = true}, {value}));
  ASSERT_OK_AND_ASSIGN(const auto graph, device_->prepare(commands));
  ASSERT_OK(load(kKernels));
  ASSERT_OK(graph->launch());
  EXPECT_THAT(fetch<int32_t>(value, 1), ElementsAre(2));
}

TEST_F(CudaDevice, RefusesCodeThatItCannotRun) {
  EXPECT_FAILURE(device_->loadCode({}, "sm_990"), "sm_990", device_->name(),
                 fmt::format("--arch sm_{}", *cudaComputeCapability()));
  EXPECT_FAILURE(device_->loadCode({}, "x86-64-v3"), "x86-64-v3");
}

TEST_F(CudaDevice, RefusesBadCommandsAndCarriesOn) {
  ASSERT_OK(load(kKernels));
  const DeviceAddress data = place(counting(kCount));
  BoundCommand tall = onStream(1, add(data, data, 1));
  tall.grid[1] = 65536;
  EXPECT_FAILURE(run({add(data, data, 1), tall}), "add", "65536", "65535");
  EXPECT_FAILURE(run({dispatch({.name = "absent"}, {})}), "absent");
  EXPECT_FAILURE(run({dispatch({.name = "add"}, {}, 1, 3)}), "module 3");
  EXPECT_FAILURE(run({dispatch({.name = "cublaslt.other"}, {}, 1, kLibrary)}), "cublaslt.other");
  EXPECT_FAILURE(run({waitForEvent(0, 4), recordEvent(1, 4)}), "event 4");
  EXPECT_OK(run({}));
  EXPECT_EQ(fetch<int32_t>(data, kCount), counting(kCount));
}

/// Small whole numbers, which every type holds exactly, as it does their sums of products.
std::vector<uint16_t> encode(const std::vector<int> &numbers, DataType type) {
  std::vector<uint16_t> halves;
  for (const int number : numbers) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
    if (type == DataType::F32)
      halves.push_back(bits);
    const uint32_t f16 = (bits >> 16 & 0x8000) | (((bits >> 13) & 0x3ffff) - (112 << 10));
    halves.push_back(type == DataType::F16 && number != 0 ? f16 : bits >> 16);
  }
  return halves;
}

TEST_F(CudaDevice, MultipliesThroughCublasInEveryType) {
  constexpr int kRows = 5, kColumns = 11, kSizeK = 24;
  std::mt19937 random(1);
  const auto draw = [&](size_t count) {
    std::vector<int> numbers(count);
    for (int &number : numbers)
      number = static_cast<int>(random() % 7) - 3;
    return numbers;
  };
  const auto input = draw(kRows * kSizeK), weight = draw(kColumns * kSizeK);
  const auto addend = draw(kRows * kColumns);
  std::vector<int> matmul(addend.size()), sum(addend.size());
  for (size_t index = 0; index < matmul.size(); ++index) {
    for (int inner = 0; inner < kSizeK; ++inner)
      matmul[index] +=
          input[index / kColumns * kSizeK + inner] * weight[index % kColumns * kSizeK + inner];
    sum[index] = matmul[index] + addend[index];
  }

  using enum DataType;
  for (const auto &[from, to] :
       {std::pair{F32, F32}, {BF16, BF16}, {BF16, F32}, {F16, F16}, {F16, F32}}) {
    SCOPED_TRACE(fmt::format("{} to {}", nameOf(from), nameOf(to)));
    const auto multiply = [&](DeviceAddress output, DeviceAddress added) {
      return dispatch({.name = kCublasMatmul},
                      {place(encode(input, from)), place(encode(weight, from)), output, added,
                       kRows, kColumns, kSizeK, static_cast<uint64_t>(from),
                       static_cast<uint64_t>(to)},
                      1, kLibrary);
    };
    const size_t halves = encode(sum, to).size();
    const DeviceAddress unaligned = reserve(2 * halves + 4) + 4;
    const DeviceAddress apart = reserve(2 * halves);
    const DeviceAddress inPlace = place(encode(addend, to));
    ASSERT_OK(run({multiply(unaligned, 0), onStream(1, multiply(inPlace, inPlace)),
                   multiply(apart, place(encode(addend, to)))}));
    EXPECT_EQ(fetch<uint16_t>(unaligned, halves), encode(matmul, to));
    EXPECT_EQ(fetch<uint16_t>(inPlace, halves), encode(sum, to));
    EXPECT_EQ(fetch<uint16_t>(apart, halves), encode(sum, to));
  }
}

TEST_F(CudaDevice, CublasKeepsAllBitsOfF32) {
  // TF32 would drop the 2^-20.
  constexpr uint64_t kSize = 64;
  const DeviceAddress input = place(std::vector(kSize * kSize, 1 + 0x1p-20F));
  std::vector<float> identity(kSize * kSize);
  for (size_t index = 0; index < kSize; ++index)
    identity[index * kSize + index] = 1;
  const DeviceAddress output = reserve(4 * kSize * kSize);
  ASSERT_OK(
      run({dispatch({.name = kCublasMatmul},
                    {input, place(identity), output, 0, kSize, kSize, kSize, 0, 0}, 1, kLibrary)}));
  EXPECT_THAT(fetch<float>(output, kSize * kSize), Each(1 + 0x1p-20F));
}

/// With all ones, each sum is the count of its terms.
TEST_F(CudaDevice, CublasSumsEveryTermOfAnyShape) {
  constexpr uint16_t kOne = 0x3f80;
  // The real library's split-K loses the last 8 terms of the first of these.
  for (const auto &[rows, columns, sizeK] : std::vector<std::array<uint64_t, 3>>{
           {128, 128, 11'528}, {16, 64, 32'008}, {16, 16, 4096}, {1, 64, 72}, {64, 1, 128}}) {
    SCOPED_TRACE(fmt::format("{} x {} x {}", rows, columns, sizeK));
    const DeviceAddress ones = place(std::vector(std::max(rows, columns) * sizeK, kOne));
    const DeviceAddress sums = reserve(4 * rows * columns);
    ASSERT_OK(run({dispatch(
        {.name = kCublasMatmul},
        {ones, ones, sums, 0, rows, columns, sizeK, static_cast<uint64_t>(DataType::BF16), 0}, 1,
        kLibrary)}));
    EXPECT_THAT(fetch<float>(sums, rows * columns), Each(sizeK));
  }
}

/// These read the whole GPU's free memory, so nothing else may run on it meanwhile.
class CudaMemory : public CudaDevice {};

TEST_F(CudaMemory, GraphsAndLibraryCodeStayWithinTheOverhead) {
  constexpr int64_t kGraphs = 16, kLaunches = 512;
  constexpr uint64_t kSide = 128;
  ASSERT_OK(load(kKernels));
  const DeviceAddress a = place(std::vector<float>(kSide * kSide)), b = reserve(4 * kSide * kSide);
  std::vector<BoundCommand> matmuls;
  for (const DataType type : {DataType::F32, DataType::BF16})
    for (uint64_t rows = 2; rows <= kSide; rows *= 4)
      matmuls.push_back(dispatch({.name = kCublasMatmul},
                                 {a, a, b, 0, rows, kSide, kSide, static_cast<uint64_t>(type), 0},
                                 1, kLibrary));
  const std::vector kernels(kLaunches, add(a, b, 1));
  ASSERT_OK(device_->loadLaunch(*matmuls[0].launch, 0));
  ASSERT_OK(device_->loadLaunch(*kernels[0].launch, 0));

  ASSERT_OK_AND_ASSIGN(const int64_t atStart, device_->freeBytes());
  ASSERT_OK(run(matmuls));
  ASSERT_OK_AND_ASSIGN(const int64_t withCode, device_->freeBytes());
  EXPECT_LE(atStart - withCode, device_->overheadBytes(0));

  std::vector<std::unique_ptr<Executable>> graphs(kGraphs);
  for (auto &graph : graphs) {
    ASSERT_OK_AND_ASSIGN(graph, device_->prepare(kernels));
    ASSERT_OK(graph->launch());
  }
  ASSERT_OK(device_->synchronize());
  ASSERT_OK_AND_ASSIGN(const int64_t withGraphs, device_->freeBytes());
  EXPECT_LE(withCode - withGraphs,
            device_->overheadBytes(kGraphs * kLaunches) - device_->overheadBytes(0));
}

TEST_F(CudaMemory, MeasuringBandwidthGivesItsMemoryBack) {
  ASSERT_OK_AND_ASSIGN(const int64_t before, device_->freeBytes());
  ASSERT_OK_AND_ASSIGN(const double rate, device_->measureReadBandwidth());
  EXPECT_GT(rate, 0);
  ASSERT_OK_AND_ASSIGN(const int64_t after, device_->freeBytes());
  EXPECT_GE(after, before - (onStandin() ? 0 : 256 << 20));
}

} // namespace
} // namespace llmc::test
