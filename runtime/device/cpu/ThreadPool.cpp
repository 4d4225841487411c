#include "runtime/device/cpu/ThreadPool.h"

#include "kernels/cpu/InstructionSet.h"
#include "runtime/collectives/World.h"
#include "runtime/device/cpu/HostResources.h"

#include <fmt/ranges.h>
#include <hwy/cache_control.h>

#include <charconv>
#include <chrono>
#include <cstdlib>
#include <ranges>

namespace llmc {
namespace {

/// Covers the gap between two kernels of a step.
constexpr std::chrono::microseconds kSpinTime{30};
/// Covers the gap between two steps, and gives way to any thread that has work.
constexpr std::chrono::microseconds kYieldTime{1000};

Result<int> defaultThreadCount() {
  const char *variable = std::getenv("LLMC_THREADS");
  const std::string_view text = variable ? variable : "";
  if (text.empty()) {
    const World *world = World::current();
    return std::clamp<int>(usableCores() / (world ? world->ranksSharingCores() : 1), 1,
                           ThreadPool::kMaxThreads);
  }
  int threads = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (end != text.data() + text.size() || threads < 1 || threads > ThreadPool::kMaxThreads)
    return fail("LLMC_THREADS is '{}', but must be a whole number from 1 to {}", text,
                ThreadPool::kMaxThreads);
  return threads;
}

Status applyInstructionSetVariable() {
  const char *variable = std::getenv("LLMC_CPU_INSTRUCTIONS");
  const std::string_view name = variable ? variable : "";
  if (name.empty())
    return {};
  const auto sets = cpu::instructionSets();
  const auto set = std::ranges::find(sets, name, &cpu::InstructionSet::name);
  if (set == sets.end())
    return fail("LLMC_CPU_INSTRUCTIONS is '{}', which is none of {}", name,
                fmt::join(sets | std::views::transform(&cpu::InstructionSet::name), ", "));
  if (!set->isOffered())
    return fail("LLMC_CPU_INSTRUCTIONS is '{}', which this processor or its system lacks", name);
  cpu::useInstructionSet(*set);
  return {};
}

} // namespace

template <typename Condition>
void ThreadPool::Signal::waitUntil(const Condition &isReady) {
  using Clock = std::chrono::steady_clock;
  if (isReady())
    return;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < kYieldTime; waited = Clock::now() - start) {
    if (isReady())
      return;
    if (waited < kSpinTime)
      hwy::Pause();
    else
      std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  woken_.wait(lock, isReady);
  --sleepers_;
}

void ThreadPool::Signal::wake() {
  if (sleepers_ == 0)
    return;
  // A sleeper that has checked its condition holds the lock until it really sleeps.
  {
    const std::lock_guard lock(mutex_);
  }
  woken_.notify_all();
}

std::optional<int64_t> ThreadPool::Share::claim(bool fromEnd) {
  Range seen = range.load(std::memory_order_relaxed);
  while (seen.begin < seen.end) {
    const Range rest = fromEnd ? Range{seen.begin, seen.end - 1} : Range{seen.begin + 1, seen.end};
    if (range.compare_exchange_weak(seen, rest, std::memory_order_acquire))
      return fromEnd ? rest.end : seen.begin;
  }
  return std::nullopt;
}

class ThreadPool::Claims final : public cpu::Tasks {
public:
  Claims(ThreadPool &pool, int thread) : pool_(pool), thread_(thread) {}

  /// Claims a task for the next call of next().
  bool reserve() {
    reserved_ = next();
    return reserved_.has_value();
  }

  std::optional<int64_t> next() override {
    if (reserved_)
      return std::exchange(reserved_, std::nullopt);
    for (const int threads = pool_.count(); exhausted_ < threads; ++exhausted_)
      if (const auto task = pool_.shares_[(thread_ + exhausted_) % threads].claim(exhausted_ > 0)) {
        ++claimed_;
        return task;
      }
    return std::nullopt;
  }

  float *workspace() override {
    return reinterpret_cast<float *>(pool_.workspaces_->data()) + thread_ * cpu::kWorkspaceFloats;
  }

  int64_t claimed() const { return claimed_; }

private:
  ThreadPool &pool_;
  int thread_;
  int exhausted_ = 0; ///< Shares found empty, counting from this thread's own.
  int64_t claimed_ = 0;
  std::optional<int64_t> reserved_;
};

Result<std::unique_ptr<ThreadPool>> ThreadPool::start(int threads) {
  if (threads < 0 || threads > kMaxThreads)
    return fail("cannot run on {} threads: the number must be from 1 to {}", threads, kMaxThreads);
  if (threads == 0) {
    LLMC_ASSIGN(threads, defaultThreadCount());
  }
  LLMC_ASSIGN(auto workspaces, HostMemory::map(threads * cpu::kWorkspaceFloats * sizeof(float)));
  // Packed panels that are contiguous in physical memory do not collide in the cache.
  workspaces->preferHugePages();

  std::unique_ptr<ThreadPool> pool(new ThreadPool(threads, std::move(workspaces)));
  // Only once, as the kernels of an earlier pool may be running.
  static const Status applied = applyInstructionSetVariable();
  LLMC_TRY(applied);
  if (const auto findBf16 = cpu::currentInstructionSet().findBf16)
    LLMC_TRY(pool->useBf16(*findBf16()));
  try {
    for (int thread = 1; thread < threads; ++thread)
      pool->threads_.emplace_back(&ThreadPool::serve, pool.get(), thread);
  } catch (const std::system_error &error) {
    return fail("cannot start {} threads: {}", threads, error.what());
  }
  return pool;
}

Status ThreadPool::useBf16(const cpu::Bf16Instructions &instructions) {
  LLMC_ASSIGN(roundedInputs_, HostMemory::map(cpu::kRoundedInputPairs * sizeof(cpu::Bf16Pair)));
  roundedInputs_->preferHugePages();
  bf16 = {&instructions, reinterpret_cast<cpu::Bf16Pair *>(roundedInputs_->data())};
  return {};
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  posted_.wake();
  for (std::thread &thread : threads_)
    thread.join();
}

void ThreadPool::run(int64_t tasks, Job job) {
  assert(tasks <= std::numeric_limits<int32_t>::max() && unfinished_ == 0);
  job_ = job;
  unfinished_.store(tasks, std::memory_order_relaxed);
  const auto boundary = [&](int thread) {
    return static_cast<int32_t>(ceilDiv(tasks * thread, count()));
  };
  for (int thread = 0; thread < count(); ++thread)
    shares_[thread].range.store({boundary(thread), boundary(thread + 1)},
                                std::memory_order_release);
  if (tasks > 1) {
    ++jobsPosted_;
    posted_.wake();
  }
  takePart(0);
  finished_.waitUntil([&] { return unfinished_ == 0; });
}

void ThreadPool::serve(int thread) {
  while (!stopping_) {
    const uint64_t seen = jobsPosted_;
    takePart(thread);
    posted_.waitUntil([&] { return jobsPosted_ != seen || stopping_; });
  }
}

void ThreadPool::takePart(int thread) {
  // A late thread may claim from a later job than the one it woke for, which does no harm. Once it
  // has a task, that job cannot end before this thread has reported.
  Claims claims(*this, thread);
  if (!claims.reserve())
    return;
  job_.body(job_.context, claims);
  if (unfinished_.fetch_sub(claims.claimed()) == claims.claimed())
    finished_.wake();
}

} // namespace llmc
