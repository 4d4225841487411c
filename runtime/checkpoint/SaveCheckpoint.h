// Saves trained weights as folders that transformers and PEFT load.
#pragma once

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/WholeTensors.h"

namespace llmc {

struct TrainedModel : HeldModel {
  /// Executor::checkpointFolder(), whose config and tokenizer are copied. It may be empty.
  std::filesystem::path baseFolder;
  std::function<void(const std::string &)> warn;
};

// Every rank calls these, and rank 0 writes into a `folder` that exists. Neither is atomic: see
// StagedFolder.h.

/// Writes model.safetensors from the Trained weights, with the base's tokenizer and the config or
/// the module that describes them. The type is f32 if the artifact computes in that, and otherwise
/// the base's or else the artifact's.
Status saveCheckpoint(const TrainedModel &model, const std::filesystem::path &folder);

/// Writes a PEFT adapter from the Adapter weights, in f32, with the module if no config describes
/// the model.
Status saveAdapter(const TrainedModel &model, const LoraSettings &settings,
                   const std::filesystem::path &folder);

} // namespace llmc
