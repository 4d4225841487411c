// Lets any device run the prebuilt CPU kernels on the host.
#pragma once

#include "kernels/cpu/Kernels.h"
#include "runtime/device/Device.h"

namespace llmc {

/// The kernel that a library launch names, once its arguments have been counted.
Result<const cpu::Kernel *> findLibraryKernel(const BoundCommand &command);

/// Runs a kernel to its end, from any thread. Host tasks take turns on one pool of threads, which
/// starts with the first.
void runHostTask(const cpu::Kernel &kernel, const uint64_t *arguments);

} // namespace llmc
