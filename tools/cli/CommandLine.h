// The command line that llmc and llmc-run share.
#pragma once

#include "runtime/base/Status.h"

#include <functional>

namespace CLI {
class App;
} // namespace CLI

namespace llmc {

struct ModelOptions;

/// Lets a command take any source in place of an artifact. It adds its flags to the command, and
/// returns what makes an artifact of the options before the command runs.
using SourceSupport = std::function<std::function<Status(ModelOptions &)>(CLI::App &command)>;

/// Adds the commands that take an artifact, such as run and train. The one that runs
/// stores its result in `outcome`, which must outlive `app`.
void addArtifactCommands(CLI::App &app, Status &outcome, const SourceSupport &sources = {});

/// Adds --version, parses the arguments and so runs the chosen command. Prints a failure, whether
/// of the arguments, in `outcome` or in writing stdout. Returns the exit code: 0, 1 for a failed
/// command, or 2 for bad arguments.
int runCommandLine(CLI::App &app, int argc, char **argv, const Status &outcome);

/// Both of the above, for a program that has no other commands.
int runArtifactCommands(int argc, char **argv);

} // namespace llmc
