// Grows `transformer.fusion` regions.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc {

/// Marks a piece of a composite whose switch is off. No pass joins it to another op.
inline constexpr llvm::StringLiteral kUnfused = "transformer.unfused";

/// The op in a function's own block that is `op` or holds it.
mlir::Operation *outermost(mlir::Operation *op);

/// The values that the region reads from outside, in the order of their first use.
llvm::SetVector<mlir::Value> inputsOf(transformer::FusionOp region);

/// Sorts ops of one block by their order in it.
void sortByPlace(llvm::MutableArrayRef<mlir::Operation *> ops);

/// False if a value would have to leave `ops`, pass through another op and come back.
bool canShareRegion(llvm::ArrayRef<mlir::Operation *> ops);

/// Moves `ops` into one new region, dissolving the regions among them. The first gives the region
/// its location.
transformer::FusionOp fuse(llvm::ArrayRef<mlir::Operation *> ops, transformer::FusionKind kind);

llvm::SmallVector<transformer::FusionOp> projectionsIn(mlir::func::FuncOp function);

} // namespace llmc
