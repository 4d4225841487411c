// The starting values of the LoRA factors that an artifact trains.
#include "runtime/checkpoint/Adapter.h"

#include <set>

namespace llmc {
namespace {

using Factors = std::map<std::string, const StoredTensor *>;

class StoredFactors final : public WeightSource {
public:
  explicit StoredFactors(Factors factors) : factors_(std::move(factors)) {}

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    return fillFromTensor(*factors_.at(tile.piece->tensor), tile, scratch);
  }

private:
  Factors factors_;
};

class FreshFactors final : public WeightSource {
public:
  // A uniform value within 1 / sqrt(in) has a variance of a third of 1 / in.
  explicit FreshFactors(uint64_t seed) : random_(makeRandomSource(seed, 1.0F / 3)) {}

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    if (tile.piece->tensor.ends_with(kLoraA))
      return random_->fill(tile, scratch);
    fillWithZeros(tile);
    return {};
  }

private:
  std::unique_ptr<WeightSource> random_;
};

/// A train step has two factors for each module, and one rank and one scale for all.
Status checkTrainable(const Adapter &adapter) {
  const auto refuse = [&](std::string_view feature) {
    return fail("{} uses {}, which llmc can run and merge but not train; `llmc merge` it and train "
                "the result",
                adapter.folder().string(), feature);
  };
  if (!adapter.replacements().empty())
    return refuse(fmt::format("\"modules_to_save\" or \"bias\" (it holds {})",
                              adapter.replacements().begin()->first));
  for (const auto &[path, module] : adapter.modules()) {
    if (module.magnitude)
      return refuse("\"use_dora\"");
    if (module.bias)
      return refuse("\"lora_bias\"");
    if (module.isEmbedding)
      return refuse("LoRA on the embedding " + path);
    if (module.a->shape[0] != adapter.settings().rank)
      return refuse("\"rank_pattern\"");
    if (module.scale != adapter.settings().scale())
      return refuse("\"alpha_pattern\"");
  }
  return {};
}

std::string_view lastPart(std::string_view path) { return path.substr(path.rfind('.') + 1); }

/// The last parts of the adapter's paths, as --lora-targets takes them.
std::string targetsOf(const Adapter &adapter) {
  std::set<std::string_view> parts;
  for (const auto &entry : adapter.modules())
    parts.insert(lastPart(entry.first));
  std::string list;
  for (const std::string_view part : parts)
    list.append(list.empty() ? "" : ",").append(part);
  return list;
}

/// The module of a factor's name. Both endings have the same length.
std::string moduleOf(std::string_view factor) {
  factor.remove_prefix(factor.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0);
  return std::string(factor.substr(0, factor.size() - kLoraA.size()));
}

Result<Factors> matchFactors(const Adapter &adapter, const Artifact &artifact) {
  const auto mismatch = [&](const std::string &difference) {
    return fail("{} {}; compile its base model with --train lora --lora-rank {} --lora-targets {}",
                adapter.folder().string(), difference, adapter.settings().rank, targetsOf(adapter));
  };
  if (artifact.training.kind != TrainingKind::Lora)
    return mismatch("is a LoRA adapter, but the artifact trains none");
  if (adapter.settings().rank != artifact.training.loraRank)
    return mismatch(fmt::format("has the rank {}, but the artifact has {}", adapter.settings().rank,
                                artifact.training.loraRank));

  Factors factors;
  std::set<const LoraModule *> used;
  for (const Weight &weight : artifact.weights) {
    if (weight.role != WeightRole::Adapter)
      continue;
    const WeightPiece &piece = weight.pieces.front();
    const std::string path = moduleOf(piece.tensor);
    const LoraModule *found = adapter.findModule(path, artifact.checkpoint.optionalPrefix);
    if (!found)
      return mismatch("does not adapt " + path + ", but the artifact does");
    const StoredTensor *factor = piece.tensor.ends_with(kLoraA) ? found->a : found->b;
    if (factor->shape != piece.storedShape)
      return fail("{}: {} is {}, but the model needs {}; is this another model's adapter?",
                  adapter.folder().string(), factor->name, describeShape(factor->shape),
                  describeShape(piece.storedShape));
    factors[piece.tensor] = factor;
    used.insert(found);
  }
  for (const auto &[path, module] : adapter.modules())
    if (!used.contains(&module))
      return mismatch("adapts " + path + ", but the artifact does not");
  return factors;
}

} // namespace

Result<std::unique_ptr<WeightSource>> makeFactorSource(const Adapter &adapter,
                                                       const Artifact &artifact) {
  LLMC_TRY(checkTrainable(adapter));
  LLMC_ASSIGN(Factors factors, matchFactors(adapter, artifact));
  return std::make_unique<StoredFactors>(std::move(factors));
}

std::unique_ptr<WeightSource> makeFreshFactorSource(uint64_t seed) {
  return std::make_unique<FreshFactors>(seed);
}

} // namespace llmc
