// What this machine has of the things that running on a GPU needs.
#pragma once

#include "runtime/base/Status.h"

#include <vector>

namespace llmc {

struct MachinePart {
  std::string name;
  Result<std::string> description; ///< Or why it cannot be used.
};

/// The driver, each GPU, cuBLASLt and NCCL, as the runtime would find them.
std::vector<MachinePart> surveyCuda();

} // namespace llmc
