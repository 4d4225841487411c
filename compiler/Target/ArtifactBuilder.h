// Turns a scheduled module, with its generated code, into an artifact.
#pragma once

#include "compiler/Target/Architecture.h"
#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

/// Which neighbouring dispatches CUDA may run as one kernel.
enum class Joining : uint8_t { None, OptimizerOnly, All };

/// Adds the routines that the programs run, and their machine code. Uses up the module's generated
/// code.
Status addRoutines(mlir::ModuleOp module, const Architecture &target, Joining joining,
                   const std::vector<TuningRecord> &tuning, Artifact &artifact);

/// Adds the programs, and the weights and caches that they name. Needs the routines.
void addPrograms(mlir::ModuleOp module, Artifact &artifact);

} // namespace llmc
