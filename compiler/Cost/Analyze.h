// What a model costs: the library behind `llmc flops` and `--recompute auto`.
#pragma once

#include "compiler/Cost/Report/Report.h"
#include "compiler/Pipeline/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"

namespace llmc::cost {

// Both take a model that has passed the input stage, and leave it as it is. They compile a copy as
// far as its memory plan, and generate no code.

/// Whose activations count as memory: the scenario's step's, or the most of any that an artifact
/// keeps room for beside it.
enum class Room : uint8_t { ForStep, ForArtifact };

/// Reports on one scenario, under options that may differ in mesh, layout, batch and recomputation.
class Analyzer {
public:
  Analyzer(mlir::ModuleOp model, Scenario scenario, Room room = Room::ForStep)
      : model_(model), scenario_(std::move(scenario)), room_(room) {}

  mlir::MLIRContext *context() const { return model_->getContext(); }

  /// `options` has a kind of training just if the scenario trains, and holds the scenario's length.
  Result<Report> report(const CompileOptions &options);

private:
  /// `derived` is a labelled copy of the model that has been derived under `options`.
  Status countModelOnce(mlir::ModuleOp derived, const CompileOptions &options);

  mlir::ModuleOp model_;
  Scenario scenario_;
  Room room_;
  std::vector<Layer> modelWork_; ///< The same in every report. Empty before the first.
};

struct Recomputation {
  int64_t layers = 0;
  int64_t neededBytes = 0; ///< By a train step with so many layers recomputed.
};

/// The fewest layers to recompute for a train step to fit in `bytes`, or all if it never does.
Result<Recomputation> leastRecomputation(mlir::ModuleOp model, CompileOptions options,
                                         int64_t bytes);

/// Adds -llmc-cost-report.
void registerReportPass();

/// The most layers that could be recomputed.
int64_t countLayers(mlir::ModuleOp model);

} // namespace llmc::cost
