// Settles `--layout auto` and `--recompute auto` against a budget.
//
// Both choose by estimates, which know no kernel's scratch memory. So a choice stands only once the
// real work has met the budget, and a least budget is named only once it has been met.
#pragma once

#include "compiler/Driver/Planning.h"
#include "compiler/Pipeline/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc {

struct AutoChoice {
  CompileOptions options;
  /// What to tell the user if it stands. Each may be empty.
  std::string layoutNote, layoutWarning, recomputationNote;
};

struct BudgetedWork {
  /// Sets the layers to recompute. Called only if the planning asks for that.
  std::function<Status(AutoChoice &)> chooseRecomputation;
  /// It may be called again, so it changes neither the model nor any file.
  std::function<Status(const CompileOptions &)> run;
};

/// Runs the work with the first of `layouts` that meets its budget.
Status runWithinBudget(mlir::ModuleOp model, std::vector<AutoChoice> layouts,
                       const Planning &planning, const BudgetedWork &work);

} // namespace llmc
