// How a command on a sharded artifact becomes several processes, and how they end.
#pragma once

#include "runtime/base/Status.h"

namespace llmc {

/// Comes before the arguments are parsed. In a rank that a supervisor started, it takes over the
/// supervisor's streams, and restores the arguments in place.
Status beginProcess(int argc, char **argv);

/// Comes before a command that runs `artifact`. For a mesh, this process becomes one of the ranks
/// that mpirun or srun started. Without either, it has the command run by ranks of its own, and
/// gives their exit code.
Result<std::optional<int>> startRanks(const std::string &artifact);

/// Whether llmc itself started this process as a rank.
bool isSupervised();

/// False on all ranks but the first.
bool speaksForJob();

/// Reports the command's failure, if any. In a job, that ends all ranks at once and never returns,
/// and success waits for them.
void endProcess(const Status &outcome);

} // namespace llmc
