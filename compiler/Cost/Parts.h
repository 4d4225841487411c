// Sorts a model's ops into parts, by their kinds and by what feeds what.
#pragma once

#include "compiler/Cost/Report/Report.h"
#include "dialects/Transformer/Transformer.h"

namespace llmc::cost {

/// Needs a checked model. The part goes into each op's location, which rewrites pass on, so an op's
/// derivative and the dispatch that runs it have the same part. Norms, activations and residual
/// additions belong to the matmul beside them, which is where fusion puts them.
void labelParts(mlir::ModuleOp module);

/// Nothing for an op that the compiler added of its own accord, such as the sampler.
std::optional<Part> partOf(mlir::Operation *op);

} // namespace llmc::cost
