// One element of an elementwise op, with a result for every operand that `arith` has none for.
#pragma once

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace llmc {

/// `operands` are elements of the operands of `op`.
mlir::Value emitScalarOp(mlir::ImplicitLocOpBuilder &builder, mlir::Operation *op,
                         mlir::ValueRange operands);

} // namespace llmc
