// Joins a scalar function's loads and stores of neighbouring elements.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llmc {

/// Each aligned run of up to 16 bytes that a block reads or writes in full becomes one access, and
/// a block's stores move to its end, so that none holds up a load.
///
/// The function's pointers must be aligned to 16 bytes, and it must not read what it writes.
void vectorizeAccesses(mlir::func::FuncOp function);

} // namespace llmc
