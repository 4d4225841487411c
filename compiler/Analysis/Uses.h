// Follows a value forwards through a function.
#pragma once

#include "mlir/IR/Operation.h"

namespace llmc {

/// The uses of `value`, and of the results of every user that `passes`, each once.
llvm::SmallVector<mlir::OpOperand *>
usesThrough(mlir::Value value, llvm::function_ref<bool(mlir::Operation *)> passes);

/// Those up to the next matmuls, layers or the function's end.
llvm::SmallVector<mlir::OpOperand *> usesUpToMatmuls(mlir::Value value);

} // namespace llmc
