// Lets the commands that serve a model take any source, which is compiled for this machine and
// cached.
#pragma once

#include "tools/cli/CommandLine.h"

namespace llmc {

/// A SourceSupport. It gives the command those of compile's flags that shape a model for serving.
/// `train` gets none, and is compiled again only for an adapter's dropout.
std::function<Status(ModelOptions &)> acceptSources(CLI::App &command);

} // namespace llmc
