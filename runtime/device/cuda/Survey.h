// What this machine has of the things that running on a GPU needs.
#pragma once

#include "runtime/base/Status.h"

#include <functional>

namespace llmc {

struct MachinePart {
  std::string name;
  Result<std::string> description; ///< Or why it cannot be used.
};

/// Reports the driver, each GPU, cuBLASLt and NCCL, as the runtime would find them.
void surveyCuda(const std::function<void(const MachinePart &)> &report);

/// True if there is no driver, or if it sees no GPU. False if it is there but broken.
bool hasNoGpu();

} // namespace llmc
