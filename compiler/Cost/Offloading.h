// What placement adds to a cost report.
#pragma once

#include "compiler/Cost/Report/Report.h"
#include "compiler/Pipeline/Pipeline.h"
#include "dialects/Exec/Exec.h"

namespace llmc::cost {

/// Sets the report's offloading and its memory profile, from a step that has been through
/// placement. The report must have its memory and its number of steps.
void addOffloading(exec::ProgramOp step, const CompileOptions &options, Report &report);

} // namespace llmc::cost
