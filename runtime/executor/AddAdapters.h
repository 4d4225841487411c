// Decides how each adapter of a load runs: in a slot of its own, or merged into the weights.
#pragma once

#include "runtime/checkpoint/WeightSource.h"
#include "runtime/executor/Executor.h"

namespace llmc {

/// `checkpoint` is what `base` reads, if it reads any.
Result<std::unique_ptr<WeightSource>> addAdapters(std::unique_ptr<WeightSource> base,
                                                  const Artifact &artifact,
                                                  const Checkpoint *checkpoint,
                                                  const LoadOptions &options);

} // namespace llmc
