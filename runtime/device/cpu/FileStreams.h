// Reads and writes the CPU's store on threads of their own, while the caller computes.
#pragma once

#include "runtime/device/Device.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

namespace llmc {

/// Each stream but the first that holds only events and copies to or from a file store.
class FileStreams {
public:
  /// Borrows `commands`.
  explicit FileStreams(std::span<const BoundCommand> commands);

  /// Whether the command is this object's to run.
  bool runs(const BoundCommand &command) const { return streams_.contains(command.stream); }

  void start();
  /// The caller runs the other commands in their order, and tells of each Record and Wait here.
  Status pass(const BoundCommand &command);
  /// Waits for the streams. If the caller's `outcome` is a failure, they end at their next Wait.
  Status finish(const Status &outcome);

private:
  Status runStream(const std::vector<const BoundCommand *> &commands);
  void stop(const Status &reason);

  std::map<int32_t, std::vector<const BoundCommand *>> streams_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<int32_t> marked_;
  Status failure_; ///< The first.
};

} // namespace llmc
