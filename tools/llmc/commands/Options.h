// Turns compile's flags into the compiler's options.
#pragma once

#include "compiler/Pipeline/Pipeline.h"
#include "tools/llmc/commands/Commands.h"

namespace llmc {

/// The GPU that is planned for when none is named.
inline constexpr std::string_view kDefaultDevice = "h100";

/// `--recompute auto` is left at none: choosing needs the model.
Result<CompileOptions> optionsFor(const CompileCommand &command);

/// The memory that a train step may fill: what is stated, or else what is free on this machine.
Result<int64_t> capacityFor(const CompileCommand &command, const Architecture &target);

} // namespace llmc
