// Streams weights onto a device, with no second copy of the model anywhere.
#pragma once

#include "runtime/checkpoint/WeightSource.h"
#include "runtime/device/Device.h"

namespace llmc {

struct TransferOptions {
  int threads = 0; ///< 0 chooses.
  /// How much is filled at a time. Two pinned buffers of this size take turns: the host fills one
  /// while the device copies from the other.
  int64_t batchBytes = 32 << 20;
  std::function<void(int64_t loadedBytes, int64_t totalBytes)> progress;
  MeshPlace place; ///< Whose share is loaded.
};

/// Writes what the rank holds of each of `weights` at its address: in place if that is a host
/// pointer, and else through staging. Nothing is left queued on return, even after a failure.
Status loadWeights(std::span<const Weight> weights, std::span<const DeviceAddress> addresses,
                   const WeightSource &source, Device &device, const TransferOptions &options);

/// Writes rows [firstRow, endRow) of the rank's matrix, densely, to host memory.
Status fillRows(const Weight &weight, int64_t firstRow, int64_t endRow, const WeightSource &source,
                void *destination, const MeshPlace &place = {});

} // namespace llmc
