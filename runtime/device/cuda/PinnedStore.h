// The GPU's store: host memory that its copy engines can reach.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/cuda/Driver.h"

namespace llmc::cuda {

/// Zeroed. It is refused unless the host has room for one for each of its ranks. All ranks must
/// call this.
Result<std::unique_ptr<Allocation>> createPinnedStore(const Gpu &gpu, int64_t bytes,
                                                      const Ranks &ranks);

} // namespace llmc::cuda
