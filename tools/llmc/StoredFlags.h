// The flags that an artifact carries, so that `llmc compile old.llmc` can start from them.
#pragma once

#include "tools/llmc/commands/Commands.h"

namespace CLI {
class App;
} // namespace CLI

namespace llmc {

/// If the input is an artifact, sets each of its flags that `command` was not given, nor given
/// another in place of. Then lists in `compile.flags` all that the new artifact will carry.
Status resolveFlags(CLI::App &command, CompileCommand &compile);

} // namespace llmc
