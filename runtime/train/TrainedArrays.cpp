#include "runtime/train/TrainedArrays.h"

#include "runtime/checkpoint/LoadWeights.h"

namespace llmc {
namespace {

using Space = BufferRef::Space;

/// Arrays on the device, each with the recipe that fills it.
struct Arrays {
  std::vector<Weight> recipes;
  std::vector<DeviceAddress> addresses;

  void add(Weight recipe, DataType type, DeviceAddress address) {
    recipe.type = type;
    recipes.push_back(std::move(recipe));
    addresses.push_back(address);
  }

  Status fill(Executor &executor, const WeightSource &source) const {
    LLMC_TRY(executor.settle());
    return loadWeights(recipes, addresses, source, executor.device(),
                       {.place = {executor.artifact().mesh, executor.ranks().rank()}});
  }
};

struct SavedArray {
  Space space;
  std::string_view ending; ///< Of the names in the file.
};
constexpr SavedArray kMaster = {Space::Master, ".master"};
constexpr SavedArray kSavedArrays[] = {
    kMaster, {Space::FirstMoment, ".first_moment"}, {Space::SecondMoment, ".second_moment"}};

Weight recipeFor(const SavedArray &kind, Weight weight) {
  weight.role = WeightRole::Trained; // Even an adapter's state is looked for in the file.
  for (WeightPiece &piece : weight.pieces)
    piece.tensor += kind.ending;
  return weight;
}

Arrays optimizerState(Executor &executor) {
  const std::vector<Weight> &weights = executor.artifact().weights;
  Arrays arrays;
  for (int64_t index = 0; index < std::ssize(weights); ++index) {
    const Weight &weight = weights[index];
    if (weight.role == WeightRole::Frozen || !weight.isOn(executor.ranks().stage()))
      continue;
    for (const SavedArray &kind : kSavedArrays)
      arrays.add(recipeFor(kind, weight), DataType::F32, executor.address({kind.space, index}));
    if (weight.type != DataType::F32)
      arrays.add(recipeFor(kMaster, weight), weight.type, executor.address({Space::Weight, index}));
  }
  return arrays;
}

} // namespace

Status loadFactors(Executor &executor, const Adapter *adapter, uint64_t seed) {
  const Artifact &artifact = executor.artifact();
  Arrays arrays;
  for (int64_t index = 0; index < std::ssize(artifact.weights); ++index) {
    const Weight &weight = artifact.weights[index];
    if (weight.role != WeightRole::Adapter || !weight.isOn(executor.ranks().stage()))
      continue;
    arrays.add(weight, DataType::F32, executor.address({Space::Master, index}));
    if (weight.type != DataType::F32)
      arrays.add(weight, weight.type, executor.address({Space::Weight, index}));
  }
  if (!adapter)
    return arrays.fill(executor, *makeFreshFactorSource(seed));
  LLMC_ASSIGN(const auto source, makeFactorSource(*adapter, artifact));
  return arrays.fill(executor, *source);
}

Result<HeldModel> settledModel(Executor &executor) {
  LLMC_TRY(executor.settle());
  const Ranks &ranks = executor.ranks();
  return HeldModel{
      .artifact = executor.artifact(),
      .device = executor.device(),
      .address = [&](const BufferRef &array) { return executor.address(array); },
      .rank = ranks.rank(),
      .send = [&](std::span<const std::byte> message) { ranks.send(0, message); },
      .receive = [&](int64_t from, std::vector<std::byte> &into) { ranks.receive(from, into); }};
}

Status saveOptimizerState(const HeldModel &model, const std::filesystem::path &file) {
  std::vector<SavedTensor> arrays;
  for (const SavedTensor &trained : trainedTensors(model.artifact))
    for (const SavedArray &kind : kSavedArrays)
      arrays.push_back({trained.tensor, trained.name + std::string(kind.ending), kind.space});
  return writeWholeTensors(model, arrays, DataType::F32, file);
}

Status loadOptimizerState(Executor &executor, const std::filesystem::path &file) {
  const Arrays arrays = optimizerState(executor);
  LLMC_ASSIGN(const Checkpoint stored, Checkpoint::open(file));
  LLMC_ASSIGN(const auto source, makeCheckpointSource(stored, {}, arrays.recipes, nullptr));
  return arrays.fill(executor, *source);
}

} // namespace llmc
