// Writes a layout and its schedules into the programs.
#pragma once

#include "compiler/Transforms/Placement/Layout.h"
#include "compiler/Transforms/Placement/Statement.h"

namespace llmc::placement {

/// Uses up `statement`, whose ops it may erase.
void rewritePrograms(mlir::ModuleOp module, Use use, Statement statement, const Layout &layout);

} // namespace llmc::placement
