// Each test runs something sound, then the same with one fault, which the stand-in must name.
#include "kernels/abi/LibraryCalls.h"
#include "test/runtime/device/GpuTest.h"

#if LLMC_CUDA
#include "runtime/device/cuda/Driver.h"
#endif

namespace llmc::test {
namespace {

constexpr char kKernels[] = R"(
KERNEL __launch_bounds__(128) add_one(const int *input, int *output) {
  waitForPredecessor();
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  output[index] = input[index] + 1;
}

// Swaps through shared memory twice. Bit n of `skipped` leaves out barrier n.
KERNEL swap(int *data, long long partner, long long skipped) {
  __shared__ int staged[64];
  int value = data[threadIdx.x];
  const auto barrier = [&](int number) {
    if (!(skipped >> number & 1))
      partner < 32 ? __syncwarp() : __syncthreads();
  };
  staged[threadIdx.x] = 0;
  __syncthreads();
  staged[threadIdx.x] = value;
  barrier(0);
  value = staged[threadIdx.x ^ partner];
  barrier(1);
  staged[threadIdx.x] = value + 1;
  __syncthreads();
  data[threadIdx.x] = staged[threadIdx.x ^ partner];
}

KERNEL stage(const int *input, int *output, long long waits) {
  __shared__ int staged[64];
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;"
               :: "r"(sharedAddress(staged + threadIdx.x)), "l"(input + threadIdx.x));
  if (waits)
    asm volatile("cp.async.wait_group 0;" ::: "memory");
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  __syncthreads();
  output[threadIdx.x] = staged[63 - threadIdx.x];
}

KERNEL early(const int *readEarly, int *writtenEarly, const int *constant, int *output) {
  const int first = *static_cast<const volatile int *>(readEarly);
  *writtenEarly = 1;
  waitForPredecessor();
  *output = first + __ldg(constant);
}

KERNEL hand_over(int *partials, unsigned *counter, long long fences) {
  partials[blockIdx.x] = 1;
  if (fences)
    __threadfence();
  if (atomicInc(counter, 1) == 1)
    partials[blockIdx.x] += __ldcg(partials + 1 - blockIdx.x);
}

KERNEL shuffle(int *data, long long lanes) {
  if (threadIdx.x < lanes)
    data[threadIdx.x] = __shfl_xor_sync(~0u, data[threadIdx.x], 16);
}

KERNEL unknown(int *data) { asm("dp4a.u32.u32 %0, %0, %0, %0;" : "+r"(*data)); }
)";

class PlantedFault : public GpuTest {
protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped() || HasFailure())
      return;
    if (!onStandin())
      GTEST_SKIP() << "hardware lets most of these faults pass";
    ASSERT_OK(load(kKernels));
    a_ = place(counting(kCount));
    b_ = place(counting(kCount));
    c_ = place(counting(kCount));
  }

  /// `attempt` must fail, with one line on stderr that holds all of `parts`.
  static void expectReport(const std::function<Status()> &attempt,
                           std::initializer_list<std::string> parts) {
    testing::internal::CaptureStderr();
    const Status status = attempt();
    const std::string report = testing::internal::GetCapturedStderr();
    EXPECT_FALSE(status.ok());
    EXPECT_EQ(std::ranges::count(report, '\n'), 1) << report;
    for (const std::string &part : parts)
      EXPECT_THAT(report, testing::HasSubstr(part));
  }
  void expectReport(const std::vector<BoundCommand> &commands,
                    std::initializer_list<std::string> parts) {
    expectReport([&] { return run(commands); }, parts);
  }

  BoundCommand addOne(DeviceAddress input, DeviceAddress output, int64_t blocks = 2) {
    return dispatch({.name = "add_one", .threads = 64, .dependent = true}, {input, output}, blocks);
  }
  BoundCommand swap(uint64_t partner, uint64_t skipped, int32_t threads = 64) {
    return dispatch({.name = "swap", .threads = threads}, {a_, partner, skipped});
  }
  BoundCommand multiply(DeviceAddress output, DataType from = DataType::F32,
                        DataType to = DataType::F32) {
    return dispatch(
        {.name = kCublasMatmul},
        {a_, b_, output, 0, 8, 16, 8, static_cast<uint64_t>(from), static_cast<uint64_t>(to)}, 1,
        kLibrary);
  }

  static constexpr int kCount = 128;
  static constexpr int kBytes = 4 * kCount;
  DeviceAddress a_ = 0, b_ = 0, c_ = 0;
};

TEST_F(PlantedFault, IndexOffByOne) {
  ASSERT_OK(run({addOne(a_, b_)}));
  expectReport({addOne(a_ + 4, b_)}, {"kernel add_one: PTX line ", "block (1, 0, 0), thread 63",
                                      "out of bounds", "offset 512 of an allocation of 512"});
  EXPECT_FAILURE(device_->zero(a_, 4), "CUDA_ERROR_ILLEGAL_ADDRESS");
}

TEST_F(PlantedFault, MisalignedAccess) {
  expectReport({addOne(a_, b_ + 2, 1)}, {"st.global", "misaligned"});
}

TEST_F(PlantedFault, UseAfterFree) {
  const DeviceAddress freed = (*device_->allocate(kBytes))->address();
  expectReport({addOne(a_, freed)}, {"in no live allocation"});
}

TEST_F(PlantedFault, GridTooLarge) { expectReport({addOne(a_, b_, 3)}, {"block (2, 0, 0)"}); }

TEST_F(PlantedFault, GridTooSmallLeavesMemoryUnwrittenThroughACopy) {
  const DeviceAddress fresh = reserve(kBytes);
  ASSERT_OK(run({addOne(a_, fresh, 1), copyCommand(fresh, b_, kBytes), addOne(b_, c_, 1)}));
  EXPECT_THAT(fetch<int32_t>(fresh + 252, 2), testing::ElementsAre(64, -1));
  expectReport({addOne(b_, c_)}, {"offset 256", "nothing has written"});
}

TEST_F(PlantedFault, IllegalLaunches) {
  expectReport({dispatch({.name = "add_one", .threads = 256}, {a_, b_})}, {"256 x 1 x 1 threads"});
  expectReport({swap(1, 0, 1025)}, {"1025 x 1 x 1 threads"});
  expectReport({dispatch({.name = "add_one"}, {a_, b_, c_})}, {"16 bytes of parameters, not 24"});
  expectReport({dispatch({.name = "add_one"}, {a_})}, {"got only 8 bytes"});
}

TEST_F(PlantedFault, MissingBarrierBeforeARead) {
  ASSERT_OK(run({swap(32, 0)}));
  expectReport({swap(32, 1)}, {"kernel swap", "shared memory", "a barrier is missing"});
}

TEST_F(PlantedFault, MissingBarrierBeforeAWrite) {
  expectReport({swap(32, 2)}, {"shared memory", "a barrier is missing"});
}

TEST_F(PlantedFault, MissingBarrierWithinAWarp) {
  ASSERT_OK(run({swap(1, 0)}));
  expectReport({swap(1, 2)}, {"race: writes", "reads: a barrier is missing"});
}

TEST_F(PlantedFault, SharedMemoryUnwritten) {
  expectReport({swap(32, 0, 32)}, {"shared memory", "nothing has written"});
}

TEST_F(PlantedFault, SharedMemoryOverrun) {
  expectReport({swap(1, 0, 65)}, {"thread 64", "out of bounds", "shared memory"});
}

TEST_F(PlantedFault, AsynchronousCopyUsedBeforeItsWait) {
  const Launch stage{.name = "stage", .threads = 64};
  ASSERT_OK(run({dispatch(stage, {a_, b_, 1})}));
  expectReport({dispatch(stage, {a_, b_, 0})}, {"before the wait for its cp.async"});
}

TEST_F(PlantedFault, ShuffleFromALaneThatHasEnded) {
  const Launch shuffle{.name = "shuffle", .threads = 32};
  ASSERT_OK(run({dispatch(shuffle, {a_, 32})}));
  expectReport({dispatch(shuffle, {a_, 31})}, {"thread 15", "reads lane 31"});
}

TEST_F(PlantedFault, MissingFenceBetweenBlocks) {
  const DeviceAddress counter = place<int32_t>({0});
  ASSERT_OK(run({dispatch({.name = "hand_over"}, {a_, counter, 1}, 2)}));
  expectReport({dispatch({.name = "hand_over"}, {a_, counter, 0}, 2)}, {"a fence is missing"});
}

TEST_F(PlantedFault, TwoLiveBuffersOverlap) {
  const DeviceAddress arena = place(counting(2 * kCount));
  ASSERT_OK(run({addOne(arena, arena + kBytes), addOne(arena, arena)}));
  expectReport({addOne(arena, arena + kBytes - 4)}, {"offset 508", "two buffers overlap"});
}

TEST_F(PlantedFault, MissingEventWaitBeforeARead) {
  const BoundCommand producer = onStream(1, addOne(a_, b_));
  ASSERT_OK(run({producer, recordEvent(1, 0), waitForEvent(0, 0), addOne(b_, c_)}));
  expectReport({producer, recordEvent(1, 0), addOne(b_, c_)}, {"an event wait is missing"});
}

TEST_F(PlantedFault, EventRecordedTooSoonBeforeAnOverwrite) {
  const BoundCommand refill = onStream(1, copyCommand(c_, a_, kBytes));
  ASSERT_OK(run({addOne(a_, b_), recordEvent(0, 0), waitForEvent(1, 0), refill}));
  expectReport({recordEvent(0, 0), addOne(a_, b_), waitForEvent(1, 0), refill},
               {"a copy", "kernel add_one", "an event wait is missing"});
}

TEST_F(PlantedFault, PinnedMemoryReusedWhileACopyIsQueued) {
  auto *host = reinterpret_cast<int32_t *>(reserve(4, true));
  *host = -1;
  ASSERT_OK(device_->download(host, a_ + 8, 4));
  ASSERT_OK(device_->upload(b_, host, 4));
  EXPECT_EQ(*host, -1) << "work must wait for the host, so that an early read gets stale data";
  EXPECT_EQ(fetch<int32_t>(b_, 1)[0], 2);

  ASSERT_OK(device_->upload(b_, host, 4));
  *host = 3;
  expectReport([&] { return device_->synchronize(); }, {"the host changed", "pinned"});
}

TEST_F(PlantedFault, UnknownInstruction) {
  expectReport({dispatch({.name = "unknown"}, {a_})},
               {"kernel unknown: PTX line ", "unknown instruction dp4a.u32.u32"});
}

TEST_F(PlantedFault, CublasArguments) {
  ASSERT_OK(run({multiply(c_)}));
  EXPECT_FAILURE(run({multiply(c_, DataType::BF16, DataType::F16)}), "NOT_SUPPORTED");
  expectReport({multiply(c_ + 2)}, {"misaligned"});
  expectReport({multiply(c_ + 4)}, {"cublasLtMatmul", "out of bounds"});
}

TEST_F(PlantedFault, CublasOutputOverlapsItsInput) {
  expectReport({multiply(a_)}, {"two buffers overlap"});
}

class PlantedDependencyFault : public PlantedFault {
protected:
  void SetUp() override {
    PlantedFault::SetUp();
    if (!IsSkipped() && *cudaComputeCapability() < 90)
      GTEST_SKIP() << "dependent launch needs sm_90";
  }

  /// Two kernels back, a_ is read and b_ is written. Nothing touches c_.
  std::vector<BoundCommand> chain(DeviceAddress readEarly, DeviceAddress writtenEarly,
                                  DeviceAddress constant, bool dependent = true) {
    return {addOne(a_, b_), addOne(place(counting(kCount)), reserve(kBytes)),
            dispatch({.name = "early", .dependent = dependent},
                     {readEarly, writtenEarly, constant, b_ + 4})};
  }
};

TEST_F(PlantedDependencyFault, ReadBeforeTheWait) {
  ASSERT_OK(run(chain(a_, c_, a_)));
  ASSERT_OK(run(chain(b_, a_, b_, false)));
  expectReport(chain(b_, c_, a_), {"kernel early", "race: reads", "which kernel add_one writes",
                                   "before griddepcontrol.wait"});
}

TEST_F(PlantedDependencyFault, TheRaceGoesAwayWithoutDependentLaunch) {
  setenv("LLMC_DEPENDENT_LAUNCH", "0", 1);
  const Status loaded = load(kKernels);
  unsetenv("LLMC_DEPENDENT_LAUNCH");
  ASSERT_OK(loaded);
  EXPECT_OK(run(chain(b_, c_, a_)));
}

TEST_F(PlantedDependencyFault, WriteBeforeTheWait) {
  expectReport(chain(c_, a_, c_), {"race: writes", "before griddepcontrol.wait"});
}

TEST_F(PlantedDependencyFault, NonCoherentReadAfterTheWait) {
  expectReport(chain(a_, c_, b_), {"ld.global.nc is only for data that was final"});
}

TEST_F(PlantedDependencyFault, NoWaitAtAll) {
  expectReport({addOne(a_, b_), dispatch({.name = "shuffle", .dependent = true}, {c_, 0})},
               {"never runs griddepcontrol.wait"});
}

#if LLMC_CUDA
TEST_F(PlantedFault, CaptureRules) {
  ASSERT_OK_AND_ASSIGN(const auto gpu, cuda::Gpu::open());
  ASSERT_OK_AND_ASSIGN(const auto side, gpu->makeStream());
  ASSERT_OK_AND_ASSIGN(const auto event, gpu->makeEvent());
  const cuda::ContextScope api = gpu->api();
  CUstream origin = gpu->queue();
  CUgraph graph = nullptr;
  const auto begin = [&] { api->cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED); };

  begin();
  EXPECT_EQ(api->cuStreamSynchronize(origin), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(api->cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  api->cuMemsetD8Async(a_, 0, 4, side.get());
  api->cuEventRecord(event.get(), side.get());
  begin();
  EXPECT_EQ(api->cuStreamWaitEvent(origin, event.get(), 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  EXPECT_EQ(api->cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  begin();
  api->cuEventRecord(event.get(), origin);
  api->cuStreamWaitEvent(side.get(), event.get(), 0);
  api->cuMemsetD8Async(b_, 0, 4, side.get());
  EXPECT_EQ(api->cuStreamEndCapture(origin, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_OK(gpu->synchronize());
}
#endif

} // namespace
} // namespace llmc::test
