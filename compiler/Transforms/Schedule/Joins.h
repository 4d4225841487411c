// Neighbouring dispatches that one kernel can do the work of. Only CUDA has such kernels.
#pragma once

#include "dialects/Exec/Exec.h"

#include "mlir/IR/SymbolTable.h"

namespace llmc {

struct Join {
  enum class Kind : uint8_t {
    Table,      ///< Sums of squares, or AdamW updates, of different parameters.
    Router,     ///< An RMS norm, a projection of its result, and the routing by that.
    Mix,        ///< An expert matmul, and the weighted sum of its results with any residual.
    SideBySide, ///< Generated norms, none of which touches what another writes.
  };
  Kind kind = Kind::Table;
  /// No other command lies between them. Their buffers must not share memory.
  llvm::SmallVector<exec::DispatchOp> dispatches;
};

/// In the program's order. No dispatch is in two.
std::vector<Join> findJoins(exec::ProgramOp program, const mlir::SymbolTable &routines);

} // namespace llmc
