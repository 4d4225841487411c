#include "runtime/checkpoint/MergeCheckpoint.h"

#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/LoadWeights.h"
#include "runtime/checkpoint/MergedSource.h"
#include "runtime/checkpoint/SafetensorsWriter.h"
#include "runtime/checkpoint/SavedType.h"

#include <set>

namespace llmc {
namespace fs = std::filesystem;
namespace {

/// The base's tensors, by the names that they are saved under.
using Origins = std::map<std::string, const StoredTensor *>;

class PartSource final : public WeightSource {
public:
  void add(const std::string &name, const StoredTensor &part) { parts_.emplace(name, part); }

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    return fillFromTensor(parts_.at(tile.piece->tensor), tile, scratch);
  }

private:
  std::map<std::string, StoredTensor> parts_;
};

/// Any matrix that is replaced whole may be the embedding.
bool mayChangeEmbedding(const Adapter &adapter) {
  return std::ranges::any_of(adapter.modules(),
                             [](const auto &entry) { return entry.second.isEmbedding; }) ||
         std::ranges::any_of(adapter.replacements(),
                             [](const auto &entry) { return entry.second->shape.size() == 2; });
}

/// Where the adapter parts a tied pair, gives each name a tensor of its own, and returns true.
Result<bool> untie(const Checkpoint &base, Adapter &adapter, const CheckpointReference &naming,
                   Origins &origins) {
  const std::string &prefix = naming.optionalPrefix;
  bool untied = false;
  for (const auto &[name, alias] : naming.ties) {
    const StoredTensor *original = base.find(name, prefix), *copy = base.find(alias, prefix);
    const size_t replacements = adapter.replacements().size();
    LLMC_ASSIGN(const bool staysTied, adapter.keepTied(name, alias, prefix));
    if (staysTied && adapter.replacements().size() == replacements)
      continue;
    untied |= !staysTied;
    if (!staysTied && original && original->type && !copy)
      origins[alias] = original;
    // A pair that stays tied is saved once, under the name by which the adapter now knows it.
    if (staysTied && copy)
      origins.erase(copy->name);
    if (copy && copy->type && !original)
      origins[name] = copy;
  }
  return untied;
}

Weight wholeTensor(const std::string &name, const std::vector<int64_t> &shape) {
  WeightPiece piece{.tensor = name, .storedShape = shape};
  piece.rowsPerGroup = piece.sourceRows();
  return {.rows = piece.sourceRows(), .columns = piece.sourceColumns(), .pieces = {piece}};
}

Status appendWeights(SafetensorsWriter &writer, const std::vector<Weight> &weights,
                     const WeightSource &source, const MergeSettings &settings) {
  constexpr int64_t kWindowElements = 8 << 20;
  int64_t total = 0, done = 0;
  for (const Weight &weight : weights)
    total += weight.bytes();
  std::vector<float> window;
  for (const Weight &weight : weights) {
    const int64_t step = std::max<int64_t>(kWindowElements / weight.columns, 1);
    for (int64_t row = 0; row < weight.rows; row += step) {
      const int64_t end = std::min(weight.rows, row + step);
      window.resize((end - row) * weight.columns);
      LLMC_TRY(fillRows(weight, row, end, source, window.data()));
      LLMC_TRY(writer.append(window.data(), std::ssize(window)));
      done += std::ssize(window) * byteSize(weight.type);
      if (settings.progress)
        settings.progress(done, total);
    }
  }
  return writer.finish();
}

} // namespace

Conventions conventionsOf(const Artifact &artifact) {
  std::set<std::string> transposed;
  for (const std::string &tensor : inputMajorTensors(artifact.weights))
    transposed.insert({tensor, otherSpelling(tensor, artifact.checkpoint.optionalPrefix)});
  return {artifact.checkpoint, [transposed = std::move(transposed)](const std::string &tensor) {
            return transposed.contains(tensor);
          }};
}

Status mergeCheckpoint(const Checkpoint &base, Adapter adapter, const fs::path &folder,
                       const MergeSettings &settings) {
  const Conventions &conventions = settings.conventions;
  Origins origins;
  std::vector<std::string> dropped;
  for (const StoredTensor &tensor : base.tensors()) {
    if (tensor.type && tensor.bytes > 0)
      origins[tensor.name] = &tensor;
    else
      dropped.push_back(tensor.name);
  }
  if (!dropped.empty() && settings.warn)
    settings.warn(
        fmt::format("leaving out {} tensors that hold no F32, F16 or BF16 values, such as "
                    "{}",
                    dropped.size(), dropped.front()));
  LLMC_TRY(adapter.settleReplacements(base, conventions.naming));
  if (conventions.mayHaveUnknownTies && mayChangeEmbedding(adapter))
    return fail("{} changes an embedding or a whole matrix, and no config says whether {} ties its "
                "head to that; name an artifact of the model, or merge with PEFT",
                adapter.folder().string(), base.folder().string());
  LLMC_ASSIGN(const bool untied, untie(base, adapter, conventions.naming, origins));
  if (untied && !settings.description.module.empty())
    return fail("{} changes a tied embedding or head, and the model's module has one matrix for "
                "both",
                adapter.folder().string());

  // A tensor that fuses experts is changed a matrix at a time, unless the adapter has it fused too.
  auto parts = std::make_unique<PartSource>();
  std::vector<Weight> weights;
  std::vector<TensorDeclaration> declarations;
  std::map<std::string, DataType> types;
  const DataType dequantized = dequantizedType(base);
  for (const auto &[name, tensor] : origins) {
    const DataType type =
        settings.type.value_or(isStoredAsCodes(*tensor) ? dequantized : *tensor->type);
    StoredTensor saved = *tensor;
    saved.name = name;
    const bool isAdaptedWhole = adapter.findModule(name, conventions.naming.optionalPrefix);
    for (const TensorPart &part :
         isAdaptedWhole ? std::vector<TensorPart>{{name, saved}} : partsOf(saved)) {
      weights.push_back(wholeTensor(part.name, part.tensor.shape));
      parts->add(part.name, part.tensor);
      types[part.name] = type;
    }
    declarations.push_back({name, tensor->shape, type});
  }
  const bool fanInFanOut = adapter.config().fanInFanOut;
  const auto isInputMajor = [&](const WeightPiece &piece, const LoraModule &module) {
    const int64_t outputs = module.b->shape[0], inputs = module.a->shape[1];
    if (inputs != outputs)
      return piece.sourceColumns() == outputs;
    // PEFT goes by the layer's class, and only records its last finding in the flag.
    return conventions.isInputMajor ? conventions.isInputMajor(piece.tensor) : fanInFanOut;
  };
  LLMC_ASSIGN(const auto source,
              makeMergedSource(std::move(parts), std::move(adapter),
                               {weights, conventions.naming.optionalPrefix, isInputMajor,
                                [&](const std::string &name) { return types.at(name); }}));

  LLMC_TRY(
      writeCompanionFiles(settings.description, base.folder(), folder, {settings.type, untied}));
  LLMC_ASSIGN(const auto writer,
              SafetensorsWriter::create(folder / kWeightsFile, std::move(declarations)));
  return appendWeights(*writer, weights, *source, settings);
}

} // namespace llmc
