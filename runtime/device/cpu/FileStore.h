// The CPU's store: a file that is read and written explicitly, and never mapped.
#pragma once

#include "runtime/device/Device.h"

namespace llmc {

/// Reserves `bytes` of zeros in a file with no name, in $LLMC_OFFLOAD_DIR or else /var/tmp. Its
/// addresses are no pointers: only moveBytes() and zeroBytes() take them.
Result<std::unique_ptr<Allocation>> createFileStore(int64_t bytes);

bool isInFileStore(DeviceAddress address);

/// At most one of the two may be in a file store.
Status moveBytes(DeviceAddress destination, DeviceAddress source, int64_t bytes);
Status zeroBytes(DeviceAddress destination, int64_t bytes);

} // namespace llmc
