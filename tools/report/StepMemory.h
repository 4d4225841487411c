// What one step keeps on the device and what it moves, for `inspect` and `bench`.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

/// Of the largest train step, as the first pass after an update, or else of the largest decode
/// step. Sizes are one rank's, in bytes.
struct StepMemory {
  explicit StepMemory(const Artifact &whole);

  const Offload *offload = nullptr; ///< Null if everything stays on the device.
  int64_t modelBytes = 0;           ///< Weights, gradients and optimizer state on the device.
  int64_t bytesToDevice = 0, bytesFromDevice = 0;
  double hostShareOfUpdate = 0; ///< Of the offloaded part.
  /// The most in use during each of equal runs of the step, without the cache.
  std::vector<int64_t> profile;
};

} // namespace llmc
