// The memory that an artifact takes on its device.
#pragma once

#include "runtime/artifact/Artifact.h"

#include <map>

namespace llmc {

/// Buffers laid one after another in a single allocation, each aligned as kernels expect.
struct BlockLayout {
  static constexpr int64_t kAlignment = 256;
  std::vector<int64_t> offsets;
  int64_t bytes = 0;

  void append(int64_t size) {
    offsets.push_back(bytes);
    bytes += roundUp(size, kAlignment);
  }
};

/// A token's index in the cache is an i32.
inline constexpr int64_t kAddressablePages = std::numeric_limits<int32_t>::max() / kPageSize;

struct MemoryPlan {
  /// `artifact` must be valid, and keep one stage alone.
  explicit MemoryPlan(const Artifact &artifact, Use use = Use::Serving);

  std::vector<bool> usedWeights; ///< By this use's programs. The others take no room.
  /// By weight, and empty where it has none on the device. A weight in f32 is its own master.
  BlockLayout weights;
  BlockLayout gradients, masters;
  BlockLayout stepArrays; ///< By entry, but laid out in the order of their roles.
  BlockLayout counters;   ///< By stream: dispatches that run in order can share theirs.
  /// By stream likewise, at the ends of the two arenas.
  std::vector<int64_t> scratchOffsets, hostScratchOffsets;
  /// Programs run one at a time, so they share the arenas.
  int64_t arenaBytes = 0, hostArenaBytes = 0;
  /// Past the scratch of the device's arena come the parcels, and then the passes' saved values.
  int64_t parcelOffset = 0, savedOffset = 0, savedBytesPerPass = 0;
  int64_t passes = 1; ///< That are under way at once: one for this stage and each later one.
  int64_t poolBytes = 0, storeBytes = 0;
  /// Of the arrays that live in the store, by their space and their weight.
  std::map<std::pair<BufferRef::Space, int64_t>, int64_t> storeOffsets;

  /// The cache is sized by the pages that paged state gets, or would get, its padding page
  /// included. These are for one sequence of the greatest length, and for a full batch of them.
  int64_t leastCachePages = 0, mostCachePages = 0;
  int64_t cachePageBytes = 0; ///< Of one page in all paged and windowed state.

  struct StatePool {
    StateGroup group;
    int64_t pageBytes = 0;      ///< In all states of the group together.
    int64_t fullBatchPages = 0; ///< Without the reserved ones.
  };
  std::vector<StatePool> statePools; ///< By group. None when training.

  /// The pages of one group, its reserved ones included. They grow with `cachePages`.
  int64_t pagesOf(const StatePool &pool, int64_t cachePages) const;
  int64_t cacheBytes(int64_t cachePages) const;

  /// The two moments are laid out as the gradients are.
  int64_t stateBytes() const { return 3 * gradients.bytes + masters.bytes; }
  /// Weights, gradients and optimizer state on the device.
  int64_t modelBytes() const { return weights.bytes + stateBytes() + poolBytes; }
  /// With 0, there is no cache.
  int64_t deviceBytes(int64_t cachePages) const {
    return modelBytes() + stepArrays.bytes + counters.bytes + arenaBytes + cacheBytes(cachePages);
  }
};

/// The artifact with only the stage that takes the most memory in that use.
Artifact fullestStage(const Artifact &artifact, Use use);

} // namespace llmc
