// `llmc tune`: measures the candidate kernels of an artifact's problems, and records the winners.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>

namespace llmc {

struct TuneOptions {
  std::string artifact;
  std::string output; ///< Empty for the file in the cache folder.
  std::string only;   ///< Text that a problem's description must contain.
  int64_t milliseconds = 50;
  bool json = false;
};

Status tune(const TuneOptions &options);

} // namespace llmc
