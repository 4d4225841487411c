// Writes a base model and an adapter as one plain checkpoint.
#pragma once

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/ModelIdentity.h"

namespace llmc {

/// What a checkpoint's tensors do not say about themselves.
struct Conventions {
  CheckpointReference naming; ///< Its prefix and ties.
  /// Whether the square matrix of this name is stored [in, out]. Any other shows by its shape.
  /// Without it, the adapter's "fan_in_fan_out" decides.
  std::function<bool(const std::string &tensor)> isInputMajor;
  bool mayHaveUnknownTies = false;
};

Conventions conventionsOf(const Artifact &artifact);

struct MergeSettings {
  Conventions conventions;
  ModelDescription description; ///< Empty takes the base's config as it is.
  std::optional<DataType> type; ///< Without it, each tensor keeps its own.
  std::function<void(const std::string &)> warn;
  std::function<void(int64_t doneBytes, int64_t totalBytes)> progress;
};

/// Writes the weights, config and tokenizer into a `folder` that exists. If the adapter changes a
/// tied embedding or head, both are saved and the config no longer ties them.
Status mergeCheckpoint(const Checkpoint &base, Adapter adapter, const std::filesystem::path &folder,
                       const MergeSettings &settings);

} // namespace llmc
