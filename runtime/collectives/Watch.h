// A thread on each rank that ends the whole job when any rank fails or stalls.
#pragma once

#include "runtime/collectives/OpenMpi.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace llmc {

/// Each rank sends the next a heartbeat, whatever its main thread does, so a rank that is merely
/// slow is never taken for lost. Failures go to rank 0, which prints the first and ends the rest.
/// Time is counted in the thread's own ticks, so a job that is suspended as a whole loses none.
class Watch {
public:
  /// Tells the watch that the main thread is waiting for other ranks, while it lives.
  class Waiting {
  public:
    explicit Waiting(std::atomic<uint64_t> &marks) : marks_(marks) { ++marks_; }
    Waiting(const Waiting &) = delete;
    Waiting &operator=(const Waiting &) = delete;
    ~Waiting() { ++marks_; }

  private:
    std::atomic<uint64_t> &marks_;
  };

  /// Starts before MPI does, which may itself wait for ever for a rank.
  Watch(const mpi::Library &mpi, int64_t rank, int64_t timeoutSeconds);
  ~Watch() { stop(); }
  /// `comm` holds all ranks, and is the watch's alone.
  void connect(mpi::Comm comm, int64_t rank, int64_t count);

  /// This wait is a stall once it outlasts the timeout.
  Waiting waitInStep() { return Waiting(stepWait_.marks); }
  /// This one may take any time, unless a rank has left.
  Waiting waitForHosts() { return Waiting(hostWait_.marks); }

  /// This rank will take part in no more exchanges.
  void leave() { left_ = true; }
  void stop();
  /// Has `message` printed, unless an earlier failure is, and ends every rank. From any thread.
  [[noreturn]] void fail(const std::string &message);

private:
  enum Tag : uint8_t { kBeat, kLeft, kFailure, kEnd };

  /// Times the waits of one kind. `marks` is odd during one.
  struct WaitClock {
    std::atomic<uint64_t> marks = 0;
    uint64_t seen = 0;
    int64_t ticks = 0;
    void tick();
  };

  void run();
  void tick();
  void readMessages();
  void post(int64_t rank, Tag tag, std::string_view text = {}) const;
  int64_t previousRank() const { return (rank_ + count_ - 1) % count_; }
  [[noreturn]] void printAndEnd(const std::string &message);

  const mpi::Library &mpi_;
  const int64_t timeoutSeconds_;
  mpi::Comm comm_ = nullptr;
  int64_t rank_, count_ = 1;
  WaitClock stepWait_, hostWait_;
  std::atomic<bool> left_ = false;

  /// Held through a tick, and for good once the job is ending.
  std::recursive_mutex mutex_;
  std::condition_variable_any stopped_;
  bool stopping_ = false, previousLeft_ = false;
  int64_t silentTicks_ = 0, strandedTicks_ = 0, reportTicks_ = 0;
  std::string report_; ///< On rank 0, the first failure of another rank.
  std::thread thread_;
};

} // namespace llmc
