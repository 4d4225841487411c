// The two walks behind a report: over the derived step, and over the program scheduled from it.
#pragma once

#include "compiler/Cost/Report/Report.h"
#include "compiler/Target/Architecture.h"
#include "dialects/Exec/Exec.h"

namespace llmc::cost {

/// A report's layers, in the order in which they are first met.
class Ledger {
public:
  explicit Ledger(std::vector<Layer> &layers);

  /// `scope` is a whole one, such as "layers.3.mlp". The result stays valid.
  Cost &at(llvm::StringRef scope, Part part);

private:
  std::vector<Layer> &layers_;
  llvm::StringMap<size_t> places_;
};

/// Enters parameters and model FLOPs. `step` is derived from a labelled model, and not yet fused.
mlir::LogicalResult countModelWork(mlir::func::FuncOp step, const Scenario &scenario,
                                   Ledger &ledger);

/// Enters all else, and sets the report's steps, its optimizer's cost and its stages' times. The
/// programs of `module` need their buckets, and are those of one phase, with any that training
/// adds. With `pads`, each step runs at the size of its bucket.
mlir::LogicalResult countExecutedWork(mlir::ModuleOp module, bool pads, Ledger &ledger,
                                      Report &report);

/// By stage, what the programs of `module` hold between them, once their memory is planned.
std::vector<Memory> measureMemory(mlir::ModuleOp module, const Architecture &target,
                                  int64_t sequences, int64_t length);
Memory fullestOf(const std::vector<Memory> &stages);

} // namespace llmc::cost
