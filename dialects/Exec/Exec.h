// The `exec` dialect. Ops.td specifies its ops.
#pragma once

#include "dialects/Transformer/Transformer.h"

#include "dialects/Exec/Dialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Exec/Types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Exec/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/Exec/Ops.h.inc"

namespace llmc::exec {

/// On a routine: the element type in memory of each argument, then of each result.
inline constexpr llvm::StringLiteral kStorageAttribute = "exec.storage";
/// On a routine: its transformer::FusionKind, by name.
inline constexpr llvm::StringLiteral kKindAttribute = "exec.kind";
/// On a routine that host tasks run, whatever the target.
inline constexpr llvm::StringLiteral kHostAttribute = "exec.host";

mlir::Type storageOf(mlir::func::FuncOp routine, unsigned buffer);
/// Nothing for a function that is no routine.
std::optional<transformer::FusionKind> kindOf(mlir::func::FuncOp routine);

} // namespace llmc::exec
