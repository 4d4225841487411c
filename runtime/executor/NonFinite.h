// Says where a value that is not finite began, from what the device holds afterwards.
#pragma once

#include "runtime/executor/Executor.h"

namespace llmc {

/// By state group, some pages of this rank's cache. It may have fewer entries than there are
/// groups.
using PagesByGroup = std::vector<std::vector<int32_t>>;

class NonFiniteFinder {
public:
  /// Borrows `executor`, which must be loaded for serving.
  explicit NonFiniteFinder(Executor &executor) : executor_(executor) {}

  /// The error for a sequence whose logits at `position` are not finite. It had the pages `held`,
  /// and no other has those in `freed`, which are cleared. Waits for the device.
  Status explain(int64_t position, const PagesByGroup &held, const PagesByGroup &freed);

private:
  Result<std::string> findInCache(const PagesByGroup &pages) const;
  Status clear(const PagesByGroup &pages) const;
  Result<std::string> findInWeights() const;
  /// The index of the first such value of an array on the device, or -1.
  Result<int64_t> findIn(DeviceAddress address, DataType type, int64_t count) const;

  Executor &executor_;
  std::optional<std::string> weight_; ///< Searched for once, as that reads every weight.
};

} // namespace llmc
