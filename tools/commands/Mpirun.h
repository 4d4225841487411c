// Open MPI's launcher, set up for ranks on this host alone.
#pragma once

#include "runtime/base/Status.h"

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace llmc {

/// The path of the one that is used.
Result<std::string> findMpirun();

/// Starts `command` as `count` ranks. mpirun writes to `output`, has no terminal, and ends its
/// ranks if this process dies.
Result<pid_t> startMpirun(int64_t count, const std::vector<std::string> &command, int output);

} // namespace llmc
