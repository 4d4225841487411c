// Searches the ways to compile a model for a number of devices: the library behind `llmc plan`.
#pragma once

#include "compiler/Cost/Layouts.h"

namespace llmc {

using Plan = cost::Candidate;

struct PlanQuestion {
  cost::Scenario scenario; ///< Its `devices` are the ranks of every mesh.
  /// What these set is kept: the axes of the mesh, a layout, a batch other than 0, a quantization
  /// and a placement that may offload.
  CompileOptions options;
  bool choosesRecomputation = true, mayQuantize = true, mayOffload = true;
  int64_t hostBytes = 0; ///< That each device may offload to. 0 is no limit.
};

struct PlanAnswer {
  std::vector<Plan> plans; ///< Ranked. There is at least one.
  /// If none of those fits: the best on the fewest devices where one does, of those that were
  /// tried.
  std::optional<Plan> onMoreDevices;
};

/// `model` has passed the input stage. Quantization and offloading are tried only if the whole
/// batch fits no mesh without them.
Result<PlanAnswer> searchPlans(mlir::ModuleOp model, const PlanQuestion &question);

/// The most sequences that all replicas can hold at once, beside weights that stay on the device.
/// Nothing for training, or if the device's memory is unknown.
std::optional<int64_t> mostSequencesOf(const cost::Report &report);

/// The most sequences that one replica's step may have.
int64_t batchLimitOf(const cost::Scenario &scenario, const CompileOptions &options);

} // namespace llmc
