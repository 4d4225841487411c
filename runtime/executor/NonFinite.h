// Says where a value that is not finite began, from what the device holds afterwards.
#pragma once

#include "runtime/executor/Executor.h"

namespace llmc {

class NonFiniteFinder {
public:
  /// Borrows `executor`, which must be loaded for serving.
  explicit NonFiniteFinder(Executor &executor) : executor_(executor) {}

  /// The error for a sequence whose logits at `position` are not finite. `pages` are its pages
  /// of this rank's cache, or none if it has none here. Waits for the device, and clears them.
  Status explain(int64_t position, std::span<const int32_t> pages);

private:
  Result<std::string> findInCache(std::span<const int32_t> pages) const;
  Status clear(std::span<const int32_t> pages) const;
  Result<std::string> findInWeights() const;
  /// The index of the first such value of an array on the device, or -1.
  Result<int64_t> findIn(DeviceAddress address, DataType type, int64_t count) const;

  Executor &executor_;
  std::optional<std::string> weight_; ///< Searched for once, as that reads every weight.
};

} // namespace llmc
