// `--layout auto`.
#pragma once

#include "compiler/Cost/Analyze.h"
#include "tools/llmc/commands/Commands.h"

namespace llmc {

/// Sets the layout with the least predicted time for `scenario` that fits, or else the smallest.
/// Of the scenario's device, only the memory counts; the rates are limitsForRanking().
/// Under `--recompute auto`, a layout also fits if it does with every layer recomputed.
Status chooseLayout(mlir::ModuleOp model, const CompileCommand &command, cost::Scenario scenario,
                    CompileOptions &options);

/// The same for the largest step that the compile allows: of training, or else of decoding.
Status chooseLayout(mlir::ModuleOp model, const CompileCommand &command, CompileOptions &options);

} // namespace llmc
