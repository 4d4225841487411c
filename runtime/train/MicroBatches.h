// Shares a step's examples out over replicas and passes. Every rank works out the same answer.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/train/Dataset.h"

namespace llmc {

/// The examples of one replica in one pass. It may be empty: replicas reduce their gradients in
/// every pass, so all run the same number.
using MicroBatch = std::vector<Example>;

/// The micro-batches of `replica`, each of which fits `program`. Alone, it keeps the order.
std::vector<MicroBatch> microBatchesOf(std::span<const Example> examples, const Program &program,
                                       const Mesh &mesh, int64_t replica);

} // namespace llmc
