// The steps of all replicas, from rank 0 to the devices and back.
#pragma once

#include "runtime/step/StepBuilder.h"
#include "runtime/step/StepRunner.h"

#include <deque>

namespace llmc {

/// Rank 0 builds every replica's steps, and the other ranks only run what it sends them. They
/// decide nothing, so they cannot disagree.
class StepQueue {
public:
  static Result<std::unique_ptr<StepQueue>> create(Executor &executor);

  /// True if the device runs beside the host, so that it pays to queue a step ahead.
  bool runsAhead() const { return executor_.artifact().target != Target::Cpu; }
  int64_t stages() const { return ranks_.mesh().stages(); }
  int64_t inFlight() const { return std::ssize(inFlight_); }
  /// One for each replica.
  std::span<StepBuilder> builders() { return builders_; }
  /// Whether any of them has a run.
  bool hasWork() const;

  /// Queues the steps that have been built. Phase::Prefill runs as Decode where it can. At most one
  /// other step for each stage may be in flight.
  Status submit(Phase phase);
  /// Waits for the earliest step in flight, and gives each replica's results.
  Result<std::span<const StepResults>> collect();
  /// Makes one follow() on each other rank return `outcome`. A failure also waits for the device,
  /// after which no step may be queued.
  void release(const Status &outcome);

  /// What every rank but 0 calls in place of the above.
  Status follow();

private:
  /// The first byte of a message from rank 0.
  enum class Signal : uint8_t { Submit, Collect, Succeeded, Failed };

  StepQueue(Executor &executor, std::unique_ptr<StepRunner> runner, bool together);
  void startMessage(Signal signal);
  void sendToReplica(int64_t replica, bool isIdle = false) const;
  /// Waits for this rank's earliest step, and sends rank 0 the results if it speaks for them.
  Status reply();

  Executor &executor_;
  const Ranks &ranks_;
  int64_t ranksPerReplica_;
  /// The programs have collectives between replicas, which must then run the same bucket, even an
  /// idle one.
  bool together_;
  std::unique_ptr<StepRunner> runner_;
  std::vector<StepBuilder> builders_;
  /// For each step, the program that each replica runs, if any.
  std::deque<std::vector<std::optional<Phase>>> inFlight_;
  std::vector<StepResults> results_;
  Message message_;
};

} // namespace llmc
