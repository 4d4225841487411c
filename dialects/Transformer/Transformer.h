// The `transformer` dialect. The .td files beside this one specify its ops.
#pragma once

#include "dialects/Interfaces/Interfaces.h"
#include "dialects/Transformer/Shapes.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/Transformer/Dialect.h.inc"
#include "dialects/Transformer/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Transformer/Types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Transformer/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialects/Transformer/Ops.h.inc"

namespace llmc::transformer {

inline constexpr llvm::StringLiteral kForward = "forward";
inline constexpr llvm::StringLiteral kScopeAttribute = "scope";
inline constexpr llvm::StringLiteral kLayerPlaceholder = "{layer}";
inline constexpr llvm::StringLiteral kExpertPlaceholder = "{expert}";

Rows rowsOf(mlir::Type type);
/// The same activation with a row for each token, sequence or pick.
mlir::RankedTensorType withRows(mlir::Type type, Rows rows);

/// Gives the elementwise ops of `arith` and `math` their derivatives.
void attachElementwiseGradients(mlir::MLIRContext &context);

/// On an op whose experts are shared out: the number of ranks, each of which does its own experts'
/// assignments alone.
inline constexpr llvm::StringLiteral kOwners = "transformer.owners";

inline int64_t ownersOf(mlir::Operation *op) {
  const auto owners = op->getAttrOfType<mlir::IntegerAttr>(kOwners);
  return owners ? std::max<int64_t>(owners.getInt(), 1) : 1;
}

} // namespace llmc::transformer
