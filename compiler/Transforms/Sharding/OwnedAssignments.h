// Expert parallelism. Where ranks share out the experts, each computes the assignments of its own
// and leaves the others' rows undefined, through the whole expert MLP and its backward pass. Only
// where such a value meets any other kind of op are those rows zeroed, which makes it a partial
// sum.
#pragma once

#include "compiler/Analysis/Sharding.h"

namespace llmc {

/// Marks the ops that give such values, and puts a `keep_owned` before each other use of one.
void markOwnedAssignments(mlir::ModuleOp module);

/// The axes on which only an assignment's owner has the op's results. 0 for an op without the mark.
AxisSet ownedAxesOf(mlir::Operation *op);
void unmarkOwned(mlir::Operation *op);

AxisSet axesOf(mlir::ArrayAttr cuts);

} // namespace llmc
