// Reads the requests that context buckets are fitted to.
#pragma once

#include "compiler/Driver/Driver.h"

namespace llmc {

/// For each length, the decode steps that see that many positions if every request runs to its
/// limit. `requests` is JSON Lines, as `llmc run` takes them, and `templateFile` may be empty.
Result<std::vector<int64_t>> countDecodeSteps(const std::string &requests,
                                              const std::string &templateFile,
                                              const WorkloadLimits &limits);

} // namespace llmc
