// Open MPI's launcher, set up for ranks on this host alone.
#pragma once

#include "runtime/base/Status.h"

#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <vector>

namespace llmc {

/// Has the mpirun of startMpirun() end its ranks. It is deaf to SIGTERM and SIGHUP: a scheduler
/// sends those to every process of a job, and mpirun would kill the ranks while they save.
inline constexpr int kSignalToEndMpirun = SIGINT;

/// The path of the one that is used.
Result<std::string> findMpirun();

/// Starts `command` as `count` ranks. mpirun writes to `output`, has no terminal, listens on
/// loopback alone, and ends its ranks if this process dies.
Result<pid_t> startMpirun(int64_t count, const std::vector<std::string> &command, int output);

/// Fails if the mpirun that started the process `rank` listens beyond loopback all the same.
Status checkMpirunOf(pid_t rank);

/// The first paragraph of what mpirun wrote to `output`, as one line.
std::string gistOfMpirun(int output);
/// The rank that, by what mpirun wrote to `output`, a signal ended first.
std::optional<int> rankBlamedByMpirun(int output);

} // namespace llmc
