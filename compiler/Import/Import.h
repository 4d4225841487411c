// From a SOURCE (a folder, a config file, a preset or a hub id) to the `transformer` dialect.
#pragma once

#include "compiler/Import/ImportOptions.h"
#include "runtime/base/Status.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace llmc {

struct Source;

mlir::OwningOpRef<mlir::ModuleOp> emitModule(mlir::MLIRContext &context, const Source &source);

/// The module's checkpoint op holds the absolute path of the weights, if the source has any.
Result<mlir::OwningOpRef<mlir::ModuleOp>>
importModel(mlir::MLIRContext &context, const std::string &source, const ImportOptions &options);

} // namespace llmc
