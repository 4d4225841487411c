#include "runtime/device/cpu/HostResources.h"
#include "runtime/device/cpu/HostTask.h"
#include "runtime/device/cpu/ThreadPool.h"
#include "test/kernels/Harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <latch>

namespace llmc::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string failureOf(const Status &status) {
  return status.ok() ? "no failure" : status.message();
}
uint64_t valueOf(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

TEST(ThreadPool, RunsEveryTaskOnceWithFarMoreThreadsThanCores) {
  const auto pool = *ThreadPool::start(16);
  for (int job = 0; job < 2000; ++job) {
    std::vector<int> visits(job % 50);
    pool->share(std::ssize(visits), [&](cpu::Tasks &tasks) {
      while (const auto task = tasks.next())
        ++visits[*task];
    });
    ASSERT_EQ(std::count(visits.begin(), visits.end(), 1), std::ssize(visits));
  }
}

TEST(ThreadPool, WakesSleepersAndGivesEachItsOwnWorkspace) {
  constexpr int kThreads = 4;
  constexpr std::chrono::milliseconds kLongEnoughToSleep{20};
  const auto pool = *ThreadPool::start(kThreads);
  std::this_thread::sleep_for(kLongEnoughToSleep);
  std::latch allPresent(kThreads);
  std::vector<float *> workspaces(kThreads);
  pool->share(kThreads, [&](cpu::Tasks &tasks) {
    while (const auto task = tasks.next()) {
      allPresent.arrive_and_wait();
      std::this_thread::sleep_for(*task * kLongEnoughToSleep); // The caller falls asleep too.
      workspaces[*task] = tasks.workspace();
    }
  });
  for (int thread = 1; thread < kThreads; ++thread)
    EXPECT_EQ(workspaces[thread] - workspaces[thread - 1], cpu::kWorkspaceFloats);
}

TEST(ThreadPool, TakesOverTheTasksOfAThreadThatIsHeldUp) {
  constexpr int kTasks = 20;
  const auto pool = *ThreadPool::start(2);
  std::latch othersDone(kTasks - 1);
  std::atomic<int> done = 0;
  pool->share(kTasks, [&](cpu::Tasks &tasks) {
    while (const auto task = tasks.next()) {
      *task == 0 ? othersDone.wait() : othersDone.count_down();
      ++done;
    }
  });
  EXPECT_EQ(done, kTasks);
}

TEST(ThreadPool, ReadsItsSizeFromTheEnvironment) {
  setenv("LLMC_THREADS", "5", 1);
  EXPECT_EQ((*ThreadPool::start(0))->count(), 5);
  EXPECT_EQ((*ThreadPool::start(2))->count(), 2);
  for (const char *bad : {"0", "-1", "two", "2x", "1025", "99999999999"}) {
    setenv("LLMC_THREADS", bad, 1);
    EXPECT_EQ(failureOf(ThreadPool::start(0).status()),
              fmt::format("LLMC_THREADS is '{}', but must be a whole number from 1 to 1024", bad));
  }
  unsetenv("LLMC_THREADS");
}

class CpuDeviceTest : public testing::Test {
protected:
  void SetUp() override { ASSERT_TRUE(succeeded(load(cpuTestCode(), "generic"))); }

  Status load(const CodeModule &module, std::string_view architecture) {
    return device_->loadCode({&module, 1}, architecture);
  }

  Status run(const std::vector<BoundCommand> &commands) {
    LLMC_ASSIGN(const auto executable, device_->prepare(commands));
    return executable->launch();
  }

  std::unique_ptr<Device> device_ = *openCpuDevice(3);
};

TEST_F(CpuDeviceTest, CoversTheGridInRangesOfTheLeastSizeAndSeesRebinding) {
  const Launch launch{.name = "add_range_length", .module = 0, .threads = 10};
  std::vector<BoundCommand> commands{{.launch = &launch, .arguments = {0}}};
  const auto executable = device_->prepare(commands);
  ASSERT_TRUE(succeeded(executable.status()));
  for (const int size : {0, 1, 19, 20, 39, 1001}) {
    std::vector<int32_t> lengths(size + 1);
    commands[0].grid[0] = size;
    commands[0].arguments[0] = valueOf(lengths.data());
    ASSERT_TRUE(succeeded((*executable)->launch()));
    EXPECT_EQ(lengths.back(), 0);
    // A range of n elements holds n in each, so the ranges can be walked.
    int at = 0, ranges = 0;
    for (; at < size; at += lengths[at], ++ranges) {
      ASSERT_GE(lengths[at], std::min(size, launch.threads));
      ASSERT_LE(at + lengths[at], size);
      ASSERT_EQ(std::count(&lengths[at], &lengths[at + lengths[at]], lengths[at]), lengths[at]);
    }
    EXPECT_EQ(ranges > 1, size >= 2 * launch.threads);
  }
}

TEST_F(CpuDeviceTest, RunsEveryKindOfCommandInListOrder) {
  using Kind = Command::Kind;
  float logits[2] = {0, 1}, copied[2] = {}, weight = 0;
  int32_t expert = -1;
  const Launch exponentiate{.name = "exponentiate", .module = 0}, route{.name = "cpu.routing"};
  ASSERT_TRUE(succeeded(run({
      {.launch = &exponentiate, .grid = {2, 1, 1}, .arguments = {valueOf(logits)}},
      {.kind = Kind::Record},
      {.kind = Kind::Wait, .stream = 1},
      {.kind = Kind::Copy,
       .stream = 1,
       .arguments = {valueOf(logits), valueOf(copied), sizeof(logits)}},
      {.kind = Kind::HostTask,
       .stream = 1,
       .launch = &route,
       .arguments = {valueOf(copied), valueOf(&weight), valueOf(&expert), 1, 2, 1, 0}},
  })));
  EXPECT_EQ(expert, 1);
  EXPECT_FLOAT_EQ(weight, 1 / (1 + std::exp(1 - std::exp(1.0))));
}

TEST(HostTask, RunsALibraryKernelWithoutADevice) {
  float logits[3] = {2, 7, 7}, weight = 0;
  int32_t expert = -1;
  const Launch route{.name = "cpu.routing"};
  const BoundCommand command{
      .launch = &route,
      .arguments = {valueOf(logits), valueOf(&weight), valueOf(&expert), 1, 3, 1, 1}};
  const auto kernel = findLibraryKernel(command);
  ASSERT_TRUE(succeeded(kernel.status()));
  runHostTask(**kernel, command.arguments.data());
  EXPECT_EQ(expert, 1);
  EXPECT_EQ(weight, 1);
}

TEST_F(CpuDeviceTest, RefusesCommandsThatItCannotRun) {
  const auto failure = [&](const Launch &launch, std::vector<uint64_t> arguments) {
    return failureOf(run({{.launch = &launch, .arguments = std::move(arguments)}}));
  };
  EXPECT_EQ(failure({.name = "cpu.fourier"}, {}), "this runtime has no CPU kernel 'cpu.fourier'");
  EXPECT_EQ(failure({.name = "cpu.routing"}, {0}),
            "the CPU kernel 'cpu.routing' takes 7 arguments, not 1");
  EXPECT_EQ(failure({.name = "cpu.matmul"}, std::vector<uint64_t>(22, 2)),
            "the CPU kernel 'cpu.matmul' takes 23 arguments, not 22");
  EXPECT_EQ(failure({.name = "absent", .module = 0}, {}),
            "the compiled code has no function 'absent'");
  EXPECT_THAT(failure({.name = "mix", .module = 1}, {}), HasSubstr("module 1"));
  EXPECT_EQ(failureOf(run({{.kind = Command::Kind::Copy}})), "a copy takes 3 arguments, not 0");
}

TEST_F(CpuDeviceTest, RefusesCodeThatItCannotRun) {
  EXPECT_THAT(failureOf(load(cpuTestCode(), "sm_90")), HasSubstr("'sm_90'"));
  EXPECT_THAT(failureOf(load({std::string(100, 'x')}, "generic")),
              testing::StartsWith("cannot load the compiled code: "));
  EXPECT_EQ(failureOf(device_->loadCode(std::vector(2, cpuTestCode()), "generic")),
            "CPU code must be one module, not 2");
  ASSERT_TRUE(succeeded(device_->loadCode({}, "generic")));
  EXPECT_THAT(failureOf(device_->functionAddress("mix").status()), HasSubstr("no compiled code"));
}

TEST_F(CpuDeviceTest, LoadsNewCodeBesideTheOld) {
  const uint64_t before = *device_->functionAddress("mix");
  ASSERT_TRUE(succeeded(load(cpuTestCode(), "generic")));
  EXPECT_NE(*device_->functionAddress("mix"), before);
}

TEST_F(CpuDeviceTest, MemoryCostsOnlyThePagesThatAreTouched) {
  constexpr int64_t kBytes = int64_t{1} << 30, kStride = int64_t{64} << 20;
  const auto allocation = device_->allocate(kBytes);
  ASSERT_TRUE(succeeded(allocation.status()));
  const DeviceAddress address = (*allocation)->address();
  for (int64_t offset = 0; offset < kBytes; offset += kStride)
    ASSERT_TRUE(succeeded(device_->zero(address + offset, 100)));

  std::vector<unsigned char> resident(kBytes / sysconf(_SC_PAGESIZE));
  ASSERT_EQ(mincore(reinterpret_cast<void *>(address), kBytes, resident.data()), 0);
  EXPECT_EQ(std::count(resident.begin(), resident.end(), 1), kBytes / kStride);
  EXPECT_THAT(failureOf(device_->allocate(int64_t{1} << 60).status()),
              HasSubstr("cannot allocate 1152921504606846976 bytes"));
}

/// A made-up /proc and /sys.
class HostResourcesTest : public testing::Test {
protected:
  void SetUp() override { write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    8000 kB\n"); }
  void TearDown() override { fs::remove_all(root_); }

  void write(const fs::path &path, std::string_view text) {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  fs::path root_ = fs::path(testing::TempDir()) / fmt::format("llmc-host-{}", getpid());
};

TEST_F(HostResourcesTest, HonoursTheTightestAncestorInTheUnifiedHierarchy) {
  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  EXPECT_EQ(*availableMemory(root_), 8000 * 1024);

  write("sys/fs/cgroup/outer/memory.max", "5000\n");
  write("sys/fs/cgroup/outer/memory.current", "3000\n");
  write("sys/fs/cgroup/outer/memory.stat", "anon 2300\ninactive_file 500\nactive_file 200\n");
  write("sys/fs/cgroup/outer/cpu.max", "50000 100000\n");
  EXPECT_EQ(*availableMemory(root_), 2700);
  EXPECT_EQ(usableCores(root_), 1);
}

TEST_F(HostResourcesTest, HonoursAContainerOfTheOlderHierarchies) {
  write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1096\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(*availableMemory(root_), 3000);
  EXPECT_EQ(usableCores(root_), 1);
}

} // namespace
} // namespace llmc::test
