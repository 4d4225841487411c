// Threads for jobs that may last only microseconds.
#pragma once

#include "kernels/cpu/Workers.h"
#include "runtime/device/cpu/HostMemory.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace llmc {

/// Each thread starts with an even share of consecutive tasks and then steals from the others'
/// ends. The caller is one of the threads, and waits only for tasks that have begun: a thread that
/// the system has not scheduled holds nothing up. One job runs at a time.
class ThreadPool final : public cpu::Workers {
public:
  static constexpr int kMaxThreads = 1024;

  /// `threads` of 0 means LLMC_THREADS, or else this rank's share of the cores that it may use.
  /// A process's first call also applies LLMC_CPU_INSTRUCTIONS.
  static Result<std::unique_ptr<ThreadPool>> start(int threads);
  ~ThreadPool() override;

  /// Has the matmuls that run on these threads use `instructions`.
  Status useBf16(const cpu::Bf16Instructions &instructions);

  int count() const override { return static_cast<int>(shares_.size()); }

private:
  /// Waits by spinning, then by yielding, then asleep.
  class Signal {
  public:
    /// `isReady` must read, and the waker write, with sequential consistency.
    template <typename Condition>
    void waitUntil(const Condition &isReady);
    void wake();

  private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  /// The unclaimed tasks of one thread. Apart from the others' even for adjacent-line prefetch.
  struct alignas(128) Share {
    struct alignas(8) Range {
      int32_t begin, end;
    };
    std::atomic<Range> range;
    std::optional<int64_t> claim(bool fromEnd);
  };

  class Claims;

  ThreadPool(int threads, std::unique_ptr<HostMemory> workspaces)
      : shares_(threads), workspaces_(std::move(workspaces)) {}
  void run(int64_t tasks, Job job) override;
  void serve(int thread);
  void takePart(int thread);

  std::vector<Share> shares_;
  std::unique_ptr<HostMemory> workspaces_, roundedInputs_;
  std::vector<std::thread> threads_;
  Signal posted_, finished_;

  alignas(128) std::atomic<uint64_t> jobsPosted_ = 0;
  std::atomic<bool> stopping_ = false;
  Job job_; ///< Read only by a thread that holds one of its tasks.
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
};

} // namespace llmc
