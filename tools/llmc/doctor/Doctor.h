// `llmc doctor`: what a bug report needs to know about this machine, and whether its GPU works.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>

namespace llmc {

struct DoctorCommand {
  int64_t seconds = 55;

  /// Fails if a check does. A machine without a GPU is no failure.
  Status run() const;
};

} // namespace llmc
