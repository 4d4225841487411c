// Finds the checkpoint that goes with an artifact.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

/// Tries the path relative to the artifact, then the absolute one. A place that holds weights
/// wins over one that holds a config alone. Empty if there is neither.
std::filesystem::path findCheckpoint(const CheckpointReference &reference,
                                     const std::filesystem::path &artifactPath);

struct WeightLocation {
  std::filesystem::path path; ///< With random weights, it may still hold a config and a tokenizer.
  bool isRandom = false;
};

/// `named` and `random` are --weights and --random-weights.
WeightLocation locateWeights(const Artifact &artifact, const std::filesystem::path &artifactPath,
                             const std::filesystem::path &named, bool random);

} // namespace llmc
