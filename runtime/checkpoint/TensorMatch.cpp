#include "runtime/checkpoint/TensorMatch.h"

#include "models/TensorNames.h"
#include "runtime/artifact/SlotFactor.h"
#include "runtime/base/NearestName.h"
#include "runtime/checkpoint/Convert.h"

#include <set>

namespace llmc {
namespace {

/// What a model misspells is a tensor that it does not read, unless it reads that one twice. But
/// with several missing, as from a shallower model, another layer's would be a false lead.
std::string guessAtMissing(std::span<const std::string_view> missing, const Checkpoint &checkpoint,
                           const CheckpointReference &naming,
                           const std::set<const StoredTensor *> &used) {
  const std::string_view name = missing.front();
  std::vector<std::string_view> candidates;
  for (const StoredTensor &tensor : checkpoint.tensors())
    if (!used.contains(&tensor))
      candidates.emplace_back(tensor.name);
  if (candidates.empty() && missing.size() == 1)
    for (const StoredTensor &tensor : checkpoint.tensors())
      candidates.emplace_back(tensor.name);
  for (const std::string &spelling :
       {std::string(name), otherSpelling(name, naming.optionalPrefix)})
    if (const std::optional<std::string_view> nearest = nearestName(spelling, candidates))
      return fmt::format("did the model mean {}?", *nearest);
  return "are these another model's weights?";
}

Status checkStored(const StoredTensor &tensor, const std::vector<int64_t> &shape) {
  if (tensor.shape != shape)
    return fail("{}: {} is {}, but the model needs {}; are these another model's weights?",
                tensor.file->path().string(), tensor.name, describeShape(tensor.shape),
                describeShape(shape));
  if (!tensor.type)
    return fail("{}: {} is stored as {}; llmc reads F32, F16 and BF16",
                tensor.file->path().string(), tensor.name, tensor.typeName);
  return {};
}

/// A copy in a narrower type counts as equal to the tensor that it was rounded from.
DataType narrowerType(const StoredTensor &left, const StoredTensor &right) {
  const bool takesRight = left.type == DataType::F32 || right.type == DataType::BF16;
  return (takesRight ? right.type : left.type).value_or(DataType::F32);
}

/// Adds to `used` the second copy of each tied tensor that has one.
Status checkTies(const Checkpoint &checkpoint, const CheckpointReference &naming,
                 std::set<const StoredTensor *> &used) {
  for (const auto &[name, alias] : naming.ties) {
    const StoredTensor *original = checkpoint.find(name, naming.optionalPrefix);
    const StoredTensor *copy = checkpoint.find(alias, naming.optionalPrefix);
    if (!used.contains(original) || !copy || !used.insert(copy).second)
      continue;
    // transformers would untie them, which takes another artifact.
    LLMC_ASSIGN(const bool equal,
                holdEqualValues(*original, *copy, narrowerType(*original, *copy)));
    if (!equal)
      return fail("{}: {} and {} differ, though the model ties them; set \"tie_word_embeddings\" "
                  "to false in config.json and compile again",
                  copy->file->path().string(), original->name, copy->name);
  }
  return {};
}

} // namespace

bool isInUnusedPart(const std::string &name, const CheckpointReference &naming) {
  return models::isBesideTextModel(name) ||
         std::ranges::any_of(naming.ignoredSuffixes, [&](const std::string &parts) {
           return parts.ends_with('.') && ("." + name).find("." + parts) != std::string::npos;
         });
}

const StoredTensor *findUnderAnyName(const Checkpoint &checkpoint,
                                     const CheckpointReference &naming, const std::string &name) {
  const std::string &prefix = naming.optionalPrefix;
  const StoredTensor *tensor = checkpoint.find(name, prefix);
  const std::string respelled = otherSpelling(name, prefix);
  for (const auto &[first, second] : naming.ties) {
    if (!tensor && (first == name || first == respelled))
      tensor = checkpoint.find(second, prefix);
    if (!tensor && (second == name || second == respelled))
      tensor = checkpoint.find(first, prefix);
  }
  return tensor;
}

Result<bool> holdEqualValues(const StoredTensor &left, const StoredTensor &right, DataType common) {
  if (left.shape != right.shape || !left.type || !right.type)
    return false;
  std::string stored, leftValues, rightValues;
  const auto read = [&](const StoredTensor &tensor, int64_t first, int64_t count,
                        std::string &values) {
    const int64_t size = byteSize(*tensor.type);
    stored.resize(count * size);
    values.resize(count * byteSize(common));
    LLMC_TRY(tensor.read(first * size, count * size, stored.data()));
    convertFloats(*tensor.type, stored.data(), common, values.data(), count);
    return Status();
  };

  constexpr int64_t kBlockElements = 1 << 16;
  const int64_t elements = left.bytes / byteSize(*left.type);
  for (int64_t first = 0; first < elements; first += kBlockElements) {
    const int64_t count = std::min(kBlockElements, elements - first);
    LLMC_TRY(read(left, first, count, leftValues));
    LLMC_TRY(read(right, first, count, rightValues));
    if (leftValues != rightValues)
      return false;
  }
  return true;
}

Result<TensorMatch> matchTensors(const Checkpoint &checkpoint, const CheckpointReference &naming,
                                 const std::vector<Weight> &weights, Missing policy) {
  TensorMatch match;
  std::set<const StoredTensor *> used;
  std::vector<std::string_view> missing;
  for (const Weight &weight : weights)
    for (const WeightPiece &piece : weight.pieces) {
      if (weight.role == WeightRole::Adapter || piece.tensor.starts_with(kSlotPrefix))
        continue;
      const StoredTensor *tensor = findUnderAnyName(checkpoint, naming, piece.tensor);
      const bool isNew = match.tensors.emplace(piece.tensor, tensor).second;
      if (tensor) {
        const Status suits = checkStored(*tensor, piece.storedShape);
        LLMC_TRY(policy == Missing::Random ? suits.within("--init-missing resizes no tensor")
                                           : suits);
        used.insert(tensor);
      } else if (isNew) {
        missing.emplace_back(piece.tensor);
      }
    }
  // A checkpoint with nothing of the model is another's.
  if (!missing.empty() && (policy != Missing::Random || used.empty()))
    return fail("{} has no tensor {}, and lacks {} of the model's {} in all; {}{}",
                checkpoint.folder().string(), missing.front(), missing.size(), match.tensors.size(),
                guessAtMissing(missing, checkpoint, naming, used),
                policy == Missing::RefusedInTraining ? " To train new weights, add --init-missing"
                                                     : "");
  LLMC_TRY(checkTies(checkpoint, naming, used));

  // A tensor begins where its first part does.
  std::set<std::pair<const TensorFile *, int64_t>> usedPlaces;
  for (const StoredTensor *tensor : used)
    usedPlaces.emplace(tensor->file, tensor->offset);
  for (const StoredTensor &tensor : checkpoint.tensors()) {
    const bool ignored = std::ranges::any_of(naming.ignoredSuffixes, [&](const std::string &end) {
      return ("." + tensor.name).ends_with("." + end);
    });
    if (!ignored && !isInUnusedPart(tensor.name, naming) &&
        !usedPlaces.contains({tensor.file, tensor.offset}))
      match.leftovers.push_back(&tensor);
  }
  return match;
}

} // namespace llmc
