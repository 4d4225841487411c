// The flags that `compile`, `flops` and `plan` share.
#pragma once

#include "tools/llmc/commands/Commands.h"

namespace CLI {
class App;
class Option;
} // namespace CLI

namespace llmc {

void addCompileFlags(CLI::App &command, CompileCommand &compile);

/// All that `compile` itself has.
void addArtifactFlags(CLI::App &command, CompileCommand &compile);

/// `otherwise` tells the help which device is meant when none is named.
void addDeviceFlags(CLI::App &command, StatedDevice &device, const std::string &otherwise);

/// A size with its unit, such as 24GiB.
CLI::Option *addSize(CLI::App &command, const std::string &flag, int64_t &bytes,
                     const std::string &help);

} // namespace llmc
