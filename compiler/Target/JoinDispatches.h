// Gives CUDA's programs one dispatch for each Join that it has a kernel for.
#pragma once

#include "compiler/Target/RoutinePlans.h"
#include "runtime/artifact/RoutineCost.h"

namespace llmc {

struct JoinedRoutine {
  RoutinePlan plan;
  RoutineCost cost;
};

/// The new dispatches name the routines that this returns, which are not in the module.
std::vector<JoinedRoutine>
joinDispatches(mlir::ModuleOp module, llvm::function_ref<RoutineView(mlir::func::FuncOp)> viewOf,
               const Architecture &target, bool tablesOnly);

} // namespace llmc
