#include "runtime/checkpoint/SaveCheckpoint.h"

#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/checkpoint/SavedType.h"
#include "runtime/checkpoint/TensorMatch.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

/// Training in 16 bits keeps a checkpoint's type, as its masters would fill an f32 one.
DataType savedType(const Artifact &artifact, const Checkpoint *base) {
  if (artifact.dataType == DataType::F32 || !base || base->tensors().empty())
    return artifact.dataType;
  const StoredTensor &largest =
      *std::ranges::max_element(base->tensors(), {}, &StoredTensor::bytes);
  return isStoredAsCodes(largest) ? dequantizedType(*base)
                                  : largest.type.value_or(artifact.dataType);
}

Status writeCompanions(const TrainedModel &model, DataType type, const fs::path &folder) {
  const ModelDescription description = descriptionOf(model.artifact);
  LLMC_TRY(writeCompanionFiles(description, model.baseFolder, folder, {.type = type}));
  if (std::error_code ignored; !model.warn || fs::exists(folder / kConfigFile, ignored))
    return {};
  if (!description.module.empty())
    model.warn("no config.json describes this model, so it is saved with its model.mlir, which "
               "llmc compiles and transformers cannot load");
  else
    model.warn("the saved model has weights but no config.json, as the artifact names no folder "
               "with one; --weights loads it as it is, and transformers needs the model's "
               "config.json and tokenizer files beside it");
  return {};
}

} // namespace

Status saveCheckpoint(const TrainedModel &model, const fs::path &folder) {
  const Result<Checkpoint> opened = model.baseFolder.empty() || !model.writes()
                                        ? fail("no base")
                                        : Checkpoint::open(model.baseFolder);
  const Checkpoint *base = opened.ok() ? &*opened : nullptr;
  const DataType type = savedType(model.artifact, base);
  // The recipe has one name for a tied pair, so the pair is saved once, as transformers does it.
  std::vector<SavedTensor> tensors = trainedTensors(model.artifact);
  // Buffers have no masters.
  for (const Weight &weight : model.artifact.weights)
    for (const WeightPiece &piece : weight.pieces)
      if (weight.role == WeightRole::Frozen && piece.storedShape.size() == 1 &&
          std::ranges::count(tensors, piece.tensor, &SavedTensor::tensor) == 0)
        tensors.push_back({piece.tensor, piece.tensor, BufferRef::Space::Weight});
  // The prefix is as the base has it. Experts are saved one by one, even if the base fuses them.
  const std::string &prefix = model.artifact.checkpoint.optionalPrefix;
  for (SavedTensor &saved : tensors)
    if (base && !base->find(saved.tensor, "") &&
        base->find(otherSpelling(saved.tensor, prefix), ""))
      saved.name = otherSpelling(saved.tensor, prefix);
  // The parts that llmc does not run stay as they were.
  std::vector<const StoredTensor *> copied;
  for (const StoredTensor &tensor :
       base ? std::span(base->tensors()) : std::span<const StoredTensor>())
    if (tensor.type && isInUnusedPart(tensor.name, model.artifact.checkpoint) &&
        std::ranges::count(tensors, tensor.name, &SavedTensor::name) == 0)
      copied.push_back(&tensor);
  LLMC_TRY(writeWholeTensors(model, tensors, type, folder / kWeightsFile, copied));
  return model.writes() ? writeCompanions(model, type, folder) : Status();
}

} // namespace llmc
