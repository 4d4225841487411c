// The fusion passes' decisions. They travel on the module into the artifact, for `llmc inspect`.
#pragma once

#include "runtime/artifact/Artifact.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

void noteFused(mlir::Operation *at, llvm::StringRef kind, const llvm::Twine &detail);
void noteNotFused(mlir::Operation *at, llvm::StringRef kind, const llvm::Twine &reason);
std::vector<FusionNote> fusionNotes(mlir::ModuleOp module);

/// What a note calls an op: "swiglu", "rms_norm", "addf".
llvm::StringRef reportName(mlir::Operation *op);

} // namespace llmc
