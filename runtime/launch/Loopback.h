// Keeps a job on one host from listening on the network. Open MPI has no setting for that: mpirun
// binds every interface, whichever it is told to use. A network namespace would do, but containers
// forbid one, and an ordinary user gets one only by giving up their groups.
#pragma once

#include "runtime/base/Status.h"

#include <sys/types.h>

namespace llmc {

/// A library for LD_PRELOAD, with which a program binds loopback in place of every interface. The
/// path lasts as long as this process.
Result<std::string> loopbackLibrary();

/// A TCP port on which `process` listens beyond loopback, if there is one. Not every program heeds
/// LD_PRELOAD.
std::optional<int> exposedPortOf(pid_t process);

} // namespace llmc
