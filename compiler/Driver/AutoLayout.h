// Ranks the layouts that `--layout auto` chooses from.
#pragma once

#include "compiler/Cost/Analyze.h"
#include "compiler/Driver/Choices.h"

namespace llmc {

/// The layouts to try, of which there is one unless `options` says auto. Then those that fit come
/// first, by their predicted time for `scenario`, and the others follow by their size.
/// Of the scenario's device, only the memory counts; the rates are limitsForRanking().
/// Under `--recompute auto`, a layout also fits if it does with every layer recomputed.
Result<std::vector<AutoChoice>> rankLayouts(mlir::ModuleOp model, const Planning &planning,
                                            cost::Scenario scenario, const CompileOptions &options);

/// The same for the largest step that the compile allows: of training, or else of decoding.
Result<std::vector<AutoChoice>> rankLayouts(mlir::ModuleOp model, const Planning &planning,
                                            const CompileOptions &options);

} // namespace llmc
