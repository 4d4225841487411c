// The model data that does not stay on the device.
#pragma once

#include "runtime/artifact/Program.h"

#include <algorithm>

namespace llmc {

enum class PlacementPolicy : uint8_t {
  Auto,  ///< All that fits in the budget beside activations and the cache stays on the device.
  Cuda,  ///< Everything stays.
  Cpu,   ///< Only what is in use, or about to be, is on the device.
  Const, ///< The budget is for weights, gradients and optimizer state alone.
};
inline constexpr std::array<std::string_view, 4> kPlacementNames = {"auto", "cuda", "cpu", "const"};

/// A weight, or an array beside it, that lives in the store. Programs reach it by copies.
struct StoredArray {
  BufferRef array;
  int64_t offset = 0;
  bool operator==(const StoredArray &) const = default;
};

/// Bytes of the store that every program expects in the pool, and keeps equal in both places.
struct KeptRange {
  int64_t storeOffset = 0, poolOffset = 0, bytes = 0;
  bool operator==(const KeptRange &) const = default;
};

/// The model data of one use that does not stay on the device.
struct Offload {
  Use use = Use::Serving;
  int64_t poolBytes = 0, storeBytes = 0;
  std::vector<StoredArray> arrays;
  std::vector<KeptRange> kept;
  // For reports alone.
  int64_t chunkBytes = 0;
  double predictedSeconds = 0; ///< Of the largest train or decode step.
  bool operator==(const Offload &) const = default;
};

struct Placement {
  PlacementPolicy policy = PlacementPolicy::Auto;
  int64_t budgetBytes = 0;       ///< Of each rank's device memory; 0 is no limit.
  std::vector<Offload> offloads; ///< At most one for each use.

  /// Null if all of that use's model data stays on the device.
  const Offload *offload(Use use) const {
    const auto found = std::ranges::find(offloads, use, &Offload::use);
    return found == offloads.end() ? nullptr : &*found;
  }
  /// Whether the budget also counts activations and the cache.
  bool boundsAllMemory() const { return budgetBytes > 0 && policy != PlacementPolicy::Const; }
  bool operator==(const Placement &) const = default;
};

} // namespace llmc
