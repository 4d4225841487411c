// Tells one base model from another. An adapter means nothing without the weights that it adapts.
#pragma once

#include "runtime/collectives/Ranks.h"
#include "runtime/executor/CheckpointSearch.h"

namespace llmc {

/// Such as "weights with hash 1f2e3d4c5b6a". It depends on the bytes of the tensors that the model
/// uses, and not on their files, their folder or the mesh. All ranks call it, and each reads a
/// part.
Result<std::string> fingerprintBase(const Artifact &artifact, const WeightLocation &location,
                                    const Ranks &ranks);

} // namespace llmc
