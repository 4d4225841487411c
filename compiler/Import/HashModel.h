// Tells models apart by what they compute.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

/// Of the ops that @forward reaches, in a module that the input stage accepts. Names, scopes,
/// sharding, the type, the limit on positions and the checkpoint do not count. Never 0.
/// Training's saves hold it, so a model must keep its hash from release to release.
uint64_t hashModel(mlir::ModuleOp module);

} // namespace llmc
