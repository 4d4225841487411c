// Keeps the results of the search for scales on disk, in a file for each tensor.
#pragma once

#include "runtime/checkpoint/StoredTensor.h"
#include "runtime/checkpoint/codes/Rounding.h"

#include <span>

namespace llmc {

/// Each record has a hash of itself and of the values that it is for. So a stale, torn or missing
/// one only costs a search, and ranks and threads share a file with no lock.
class ScaleCache {
public:
  /// Keeps nothing if there is no cache folder to write in.
  ScaleCache(const StoredTensor &tensor, const Encoding &encoding);
  ScaleCache(const ScaleCache &) = delete;
  ScaleCache &operator=(const ScaleCache &) = delete;
  ~ScaleCache();

  /// Fills `scales` for the groups in `values`, which are the tensor's from `firstGroup` on.
  void find(int64_t firstGroup, const float *values, std::span<GroupScales> scales);

private:
  struct Record {
    GroupScales scales;
    uint32_t hash = 0;
  };
  uint32_t hashOf(const GroupScales &scales, const float *values) const;

  Encoding encoding_;
  int descriptor_ = -1;
  std::vector<Record> records_;
};

} // namespace llmc
