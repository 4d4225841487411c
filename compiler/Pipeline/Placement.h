// Fits placement into a compile: the machine that it plans for, and what shares its budget.
#pragma once

#include "compiler/Pipeline/Pipeline.h"

namespace llmc {

/// Adds nothing unless the options may offload.
void addPlacement(mlir::OpPassManager &passes, const CompileOptions &options);

/// In bytes a second, as stated or as usual: each way between device and store, and of the host's
/// memory.
double linkRateOf(const CompileOptions &options);
double hostRateOf(const CompileOptions &options);

inline bool boundsAllMemory(const PlacementOptions &options) {
  return Placement{options.policy, options.budgetBytes}.boundsAllMemory();
}

/// Raises `besideBytes` to what the artifact's activations and least cache take. Returns whether
/// they took more.
bool noteMemoryBesideModel(const Artifact &artifact, PlacementOptions &options);

/// Whether each use, with its least cache, takes no more device memory in all than the budget.
bool fitsBudget(const Artifact &artifact);

} // namespace llmc
