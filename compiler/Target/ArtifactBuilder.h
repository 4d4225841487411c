// Turns a scheduled module, with its generated code, into an artifact.
#pragma once

#include "compiler/Target/Architecture.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

/// Adds the routines and their machine code, in the order of the module's functions. Uses up the
/// module's generated code.
Status addRoutines(mlir::ModuleOp module, const Architecture &target,
                   const std::vector<TuningRecord> &tuning, Artifact &artifact);

/// Adds the programs, and the weights and caches that they name. Needs the routines.
void addPrograms(mlir::ModuleOp module, Artifact &artifact);

} // namespace llmc
