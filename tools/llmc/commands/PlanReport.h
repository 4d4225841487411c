// Writes the answer of `llmc plan`.
#pragma once

#include "compiler/Driver/Planner.h"
#include "tools/llmc/commands/Commands.h"

namespace llmc {

/// The best few, each with its compile command.
std::string writePlanTable(const PlanAnswer &answer, const PlanCommand &command);
/// All that were analysed.
std::string writePlanJson(const PlanAnswer &answer, const PlanCommand &command);

} // namespace llmc
