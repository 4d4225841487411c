// Turns compile's flags into the compiler's options.
#pragma once

#include "compiler/Pipeline/Pipeline.h"
#include "tools/llmc/commands/Commands.h"

namespace llmc {

inline constexpr std::string_view kAutoLayout = "auto";

/// `--recompute auto` is left at none, and `--layout auto` as it is: choosing needs the model.
/// A flag that would have no effect gets a warning.
Result<CompileOptions> optionsFor(const CompileCommand &command);

} // namespace llmc
