// Takes ops down to linalg through their decompositions.
#pragma once

#include "mlir/IR/Block.h"

namespace llmc {

/// Decomposes the ops in `block`, and the ops that they give, but for those to `keep`.
void decomposeAll(mlir::Block &block, llvm::function_ref<bool(mlir::Operation *)> keep = nullptr);

} // namespace llmc
