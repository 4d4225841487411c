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

struct MemoryPlan {
  /// `artifact` must be valid.
  explicit MemoryPlan(const Artifact &artifact, Use use = Use::Serving);

  std::vector<bool> usedWeights; ///< By this use's programs. The others take no room.
  /// By weight, and empty where it has none on the device. A weight in f32 is its own master.
  BlockLayout weights;
  BlockLayout gradients, masters;
  BlockLayout stepBuffers; ///< By StepBuffer.
  BlockLayout counters;    ///< By stream: dispatches that run in order can share theirs.
  /// Programs run one at a time, so they share the arenas.
  int64_t arenaBytes = 0, hostArenaBytes = 0;
  int64_t poolBytes = 0, storeBytes = 0;
  /// Of the arrays that live in the store, by their space and their weight.
  std::map<std::pair<BufferRef::Space, int64_t>, int64_t> storeOffsets;

  int64_t cachePageBytes = 0; ///< Of one page in every cache buffer.
  /// For one sequence of the greatest length and for a full batch, each with the padding page.
  int64_t leastCachePages = 0, mostCachePages = 0;

  /// The two moments are laid out as the gradients are.
  int64_t stateBytes() const { return 3 * gradients.bytes + masters.bytes; }
  /// Weights, gradients and optimizer state on the device.
  int64_t modelBytes() const { return weights.bytes + stateBytes() + poolBytes; }
  int64_t deviceBytes(int64_t cachePages) const {
    return modelBytes() + stepBuffers.bytes + counters.bytes + arenaBytes +
           cachePages * cachePageBytes;
  }
};

} // namespace llmc
