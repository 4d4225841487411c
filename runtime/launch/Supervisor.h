// Starts the ranks of a mesh on this host, under mpirun, and stands in for them towards the shell.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>
#include <vector>

namespace llmc {

/// Runs this program's command line as `count` ranks, and returns the exit code once all are gone.
/// Rank 0 gets this process's own streams and signals, so pipes, terminals and Ctrl-C work as they
/// do for one process. A failure is one that no rank lived to report.
Result<int> superviseRanks(int64_t count, const std::vector<std::string> &arguments);

/// What a supervisor and its ranks tell each other.
namespace supervision {

/// Names the supervisor's socket, in the abstract namespace.
inline constexpr char kSocketVariable[] = "LLMC_SUPERVISOR";
/// Put before each argument that mpirun might take for its own.
inline constexpr char kEscape = '+';

/// A rank sends its number, as an int. It gets an int for each descriptor that it is to have, with
/// the descriptor attached, and then this.
inline constexpr int kNoMoreDescriptors = -1;

/// A rank's last words. One that leaves without any has died.
enum class Farewell : char { Finished, FailureReported };

} // namespace supervision
} // namespace llmc
