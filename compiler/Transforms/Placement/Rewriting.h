// Writes a plan and its schedules into the programs.
#pragma once

#include "compiler/Transforms/Placement/Plan.h"
#include "compiler/Transforms/Placement/Statement.h"

namespace llmc::placement {

/// Uses up `statement`, whose ops it may erase.
void rewritePrograms(mlir::ModuleOp module, Use use, Statement statement, const Plan &plan);

} // namespace llmc::placement
