// What a routine exchanges between ranks.
#pragma once

#include "dialects/Exec/Exec.h"
#include "runtime/artifact/Artifact.h"

namespace llmc {

/// Nothing for a routine that is no collective. The note's `routine` is left at 0.
std::optional<CollectiveNote> collectiveOf(mlir::func::FuncOp routine);

} // namespace llmc
