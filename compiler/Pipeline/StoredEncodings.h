// Tells the passes which of a model's tensors its checkpoint stores quantized.
#pragma once

#include "runtime/artifact/Weight.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

/// Sets kStoredEncodings from the files' headers, or without readable weights from the config.
void noteStoredEncodings(mlir::ModuleOp module, const CheckpointReference &reference);

} // namespace llmc
