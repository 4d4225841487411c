// Runs the stages with options that are all decided. compiler/Driver decides the rest.
#pragma once

#include "compiler/Pipeline/Pipeline.h"
#include "runtime/artifact/Artifact.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

// Faults in the model go to its context as located diagnostics.

/// Runs the input stage, checks the options against the model and fills in a default length.
Status prepareModel(mlir::ModuleOp module, CompileOptions &options);

Status runStages(mlir::ModuleOp module, Stage first, Stage last, const CompileOptions &options);

/// Finds what activations and the cache take of a memory budget that counts them, by compiling a
/// copy. The bucket stage needs to know.
Status measureMemoryBesideModel(mlir::ModuleOp module, CompileOptions &options);

/// Runs the other stages, which use up `module`.
Result<Artifact> compilePrepared(mlir::ModuleOp module, const CompileOptions &options);

/// It has no relative path, which depends on where the artifact is stored.
CheckpointReference checkpointOf(mlir::ModuleOp module);

} // namespace llmc
