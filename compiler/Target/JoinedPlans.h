// Plans one routine for the dispatches of a Join.
#pragma once

#include "compiler/Target/RoutinePlans.h"
#include "compiler/Transforms/Schedule/Joins.h"

namespace llmc {

/// Its operands are the buffers of each part in turn. Nothing if CUDA has no kernel for these
/// parts. A generated kernel is added to `code` as `name`.
std::optional<RoutinePlan> planJoined(Join::Kind kind, llvm::ArrayRef<RoutineView> parts,
                                      llvm::StringRef name, mlir::ModuleOp code,
                                      const Architecture &target);

/// The most parts that a join which starts with this routine may have.
size_t mostJoinedParts(mlir::func::FuncOp first);

} // namespace llmc
