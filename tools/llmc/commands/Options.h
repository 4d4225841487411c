// Turns compile's flags into the compiler's options.
#pragma once

#include "compiler/Pipeline/Pipeline.h"
#include "tools/llmc/commands/Commands.h"

namespace llmc {

/// `--recompute auto` is left at none, and `--layout auto` as it is: choosing needs the model.
/// A flag that would have no effect gets a warning.
Result<CompileOptions> optionsFor(const CompileCommand &command);

/// Plans for this machine where the flags name no device, and reports on stderr.
Planning planningFor(const CompileCommand &command, const Architecture &target);

} // namespace llmc
