// Makes an integer that has no value, such as a quotient by zero, fail the request that uses it.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Each of `unproved` is an integer division, which has no value where its divisor is zero, or a
/// conversion to an integer, which has none for NaN. The floats that follow from such an element
/// become NaN, unless a `select` passes it over. The model's calls must be inlined.
void propagatePoison(mlir::ModuleOp module, const llvm::DenseSet<mlir::Operation *> &unproved);

} // namespace llmc
