// Pairs the names in an artifact's recipe with the tensors of a checkpoint.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/checkpoint/Checkpoint.h"

#include <map>

namespace llmc {

/// What becomes of a tensor that the checkpoint lacks.
enum class Missing : uint8_t {
  Refused,
  RefusedInTraining, ///< The error names the flag that would make it Random.
  Random,
};

struct TensorMatch {
  /// By WeightPiece::tensor. Each has the shape that the recipe expects and a float type, or is
  /// null if it is to be random.
  std::map<std::string, const StoredTensor *> tensors;
  /// Stored, but neither needed nor known to be no weight.
  std::vector<const StoredTensor *> leftovers;
};

/// Under any spelling of `name`, or of the name that it is tied to. Null if there is none.
const StoredTensor *findUnderAnyName(const Checkpoint &checkpoint,
                                     const CheckpointReference &naming, const std::string &name);

/// Whether `name` is in a whole module that the text model does not run, such as a vision tower.
bool isInUnusedPart(const std::string &name, const CheckpointReference &naming);

/// Whether the two have one shape, and the same values once both are converted to `common`.
Result<bool> holdEqualValues(const StoredTensor &left, const StoredTensor &right, DataType common);

/// Reads data only to compare a tied pair that is stored twice, once all else has been checked.
Result<TensorMatch> matchTensors(const Checkpoint &checkpoint, const CheckpointReference &naming,
                                 const std::vector<Weight> &weights,
                                 Missing policy = Missing::Refused);

} // namespace llmc
