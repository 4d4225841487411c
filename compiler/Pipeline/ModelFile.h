// Reads and writes model.mlir, keeping track of where its checkpoint is.
#pragma once

#include "runtime/base/Status.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>

namespace llmc {

/// Without a byte-order mark.
Result<std::string> readModelText(const std::filesystem::path &path);

/// Parses and verifies the text of `path`. The checkpoint's `path` is then where it was found from
/// that file.
Result<mlir::OwningOpRef<mlir::ModuleOp>>
parseModel(mlir::MLIRContext &context, const std::string &text, const std::filesystem::path &path);

/// The text of a file that will be stored at `path`.
std::string printModel(mlir::ModuleOp module, const std::filesystem::path &path);

/// Makes the module name `checkpoint` for its weights.
void setCheckpointPath(mlir::ModuleOp module, const std::filesystem::path &checkpoint);

/// The way from the folder of `file` to `checkpoint`. Empty if there is no checkpoint.
std::string relativeCheckpointPath(const std::filesystem::path &checkpoint,
                                   const std::filesystem::path &file);

} // namespace llmc
