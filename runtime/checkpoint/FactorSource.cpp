// The starting values of the LoRA factors that an artifact trains.
#include "runtime/checkpoint/Adapter.h"

#include <fmt/ranges.h>

namespace llmc {
namespace {

using Factors = std::map<std::string, StoredTensor>;

class StoredFactors final : public WeightSource {
public:
  explicit StoredFactors(Factors factors) : factors_(std::move(factors)) {}

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    return fillFromTensor(factors_.at(tile.piece->tensor), tile, scratch);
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

/// A train step has two factors for each module, and one scale for all.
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
    if (models::ExpertMatrix::parse(path))
      return refuse("LoRA on single experts, in place of \"target_parameters\"");
    const bool mayDouble = module.stack && path.ends_with("gate_up_proj");
    if (const int64_t rank = adapter.settings().rank;
        module.rank != rank && !(mayDouble && module.rank == 2 * rank))
      return refuse("\"rank_pattern\"");
    if (module.scale != adapter.settings().scale())
      return refuse(module.rank == adapter.settings().rank
                        ? "\"alpha_pattern\""
                        : "a scale of its own for the experts' gate and up matrices, as all-linear "
                          "has with \"use_rslora\"");
  }
  return {};
}

/// The module of a factor's name. Both endings have the same length.
std::string moduleOf(std::string_view factor) {
  factor.remove_prefix(factor.starts_with(kAdapterPrefix) ? kAdapterPrefix.size() : 0);
  return std::string(factor.substr(0, factor.size() - kLoraA.size()));
}

Result<Factors> matchFactors(const Adapter &adapter, const Artifact &artifact) {
  const auto mismatch = [&](const std::string &difference) {
    return fail("{} {}; compile its base model with --train lora --lora-rank {} --lora-targets {}, "
                "or if it adapts only some layers, `llmc merge` it and train the result",
                adapter.folder().string(), difference, adapter.settings().rank,
                fmt::join(adapter.targets(), ","));
  };
  if (artifact.training.kind != TrainingKind::Lora)
    return mismatch("is a LoRA adapter, but the artifact trains none");
  if (adapter.settings().rank != artifact.training.loraRank)
    return mismatch(fmt::format("has the rank {}, but the artifact has {}", adapter.settings().rank,
                                artifact.training.loraRank));

  Factors factors;
  std::map<const LoraModule *, int64_t> matrices; // Of A, which has one for each expert.
  for (const Weight &weight : artifact.weights)
    for (const WeightPiece &piece : weight.pieces) {
      if (weight.role != WeightRole::Adapter || factors.contains(piece.tensor))
        continue;
      const std::string path = moduleOf(piece.tensor);
      const bool isA = piece.tensor.ends_with(kLoraA);
      const auto [module, factor] =
          adapter.findFactor(path, isA, artifact.checkpoint.optionalPrefix);
      if (!module)
        return mismatch("does not adapt " + path + ", but the artifact does");
      if (const int64_t rank = piece.storedShape[isA ? 0 : 1]; rank != module->rank)
        return mismatch(fmt::format("has the rank {} for {}, but the artifact has {}", module->rank,
                                    path, rank));
      if (factor.shape != piece.storedShape)
        return fail("{}: {} is {}, but the model needs {}; is this another model's adapter?",
                    adapter.folder().string(), factor.name, describeShape(factor.shape),
                    describeShape(piece.storedShape));
      factors[piece.tensor] = factor;
      matrices[module] += isA ? 1 : 0;
    }
  for (const auto &[path, module] : adapter.modules()) {
    if (!matrices.contains(&module))
      return mismatch("adapts " + path + ", but the artifact does not");
    if (module.stack && module.stack->experts() != matrices[&module])
      return fail("{}: {} is for {} experts, but the model has {}", adapter.folder().string(), path,
                  module.stack->experts(), matrices[&module]);
  }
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
