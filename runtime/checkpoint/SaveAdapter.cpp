// Writes trained LoRA factors as PEFT would.
#include "models/ReadConfig.h"
#include "runtime/base/Files.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/checkpoint/SaveCheckpoint.h"

#include <cmath>

namespace llmc {
namespace fs = std::filesystem;
namespace {

/// Whether the base stores [in, out] a matrix that the adapter changes.
bool adaptsTransposed(const Artifact &artifact, const std::vector<SavedTensor> &saved) {
  std::set<std::string> factors;
  for (const SavedTensor &factor : saved)
    factors.insert(factor.tensor);
  constexpr std::string_view kEnding = ".weight";
  return std::ranges::any_of(inputMajorTensors(artifact.weights), [&](const std::string &tensor) {
    return tensor.ends_with(kEnding) &&
           factors.contains(fmt::format("{}{}{}", kAdapterPrefix,
                                        tensor.substr(0, tensor.size() - kEnding.size()), kLoraA));
  });
}

/// A hub id for a snapshot in the hub's cache, so that the adapter works on other machines.
std::string baseModelName(const fs::path &folder) {
  std::error_code ignored;
  const fs::path path = fs::canonical(folder, ignored);
  constexpr std::string_view kCached = "models--";
  std::string id = path.parent_path().parent_path().filename();
  if (path.parent_path().filename() != "snapshots" || !id.starts_with(kCached))
    return path;
  id.erase(0, kCached.size());
  if (const size_t dashes = id.find("--"); dashes != std::string::npos)
    id.replace(dashes, 2, "/");
  return id;
}

/// PEFT targets experts and most routers as parameters, and all else as modules.
void listTargets(const Artifact &artifact, AdapterConfig &config) {
  std::set<std::string> modules, parameters;
  int64_t gateUpRank = config.settings.rank;
  for (const Weight &weight : artifact.weights) {
    const WeightPiece &piece = weight.pieces.front();
    if (weight.role != WeightRole::Adapter || !piece.tensor.ends_with(kLoraA))
      continue;
    const std::string path = piece.tensor.substr(0, piece.tensor.size() - kLoraA.size());
    if (const auto matrix = models::ExpertMatrix::parse(path)) {
      parameters.insert("experts." + matrix->projection);
      gateUpRank = std::max(gateUpRank, piece.storedShape[0]);
    } else if (models::isBareRouter(path)) {
      parameters.insert("mlp" + path.substr(path.rfind('.')) + ".weight");
    } else {
      for (const std::string &target : artifact.training.loraTargets)
        if (path.ends_with("." + target))
          modules.insert(target);
    }
  }
  config.targets.endings.assign(modules.begin(), modules.end());
  config.parameters.endings.assign(parameters.begin(), parameters.end());
  if (gateUpRank != config.settings.rank) {
    constexpr char kGateUp[] = R"(.*\.experts\.gate_up_proj)";
    config.rankPattern = {{kGateUp, gateUpRank}};
    // It keeps the scale of all others.
    const double ratio =
        static_cast<double>(gateUpRank) / static_cast<double>(config.settings.rank);
    config.alphaPattern = {
        {kGateUp, config.settings.alpha * (config.settings.useRslora ? std::sqrt(ratio) : ratio)}};
  }
  // PEFT loads no adapter that has both.
  if (!parameters.empty())
    config.settings.dropout = 0;
}

Status writeFactors(const TrainedModel &model, const std::vector<SavedTensor> &factors,
                    bool hasExperts, const fs::path &file) {
  const fs::path apart = hasExperts ? fs::path(file).concat(".apart") : file;
  LLMC_TRY(writeWholeTensors(model, factors, DataType::F32, apart));
  if (!hasExperts || !model.writes())
    return {};
  LLMC_TRY(stackExpertFactors(apart, file));
  std::error_code ignored;
  fs::remove(apart, ignored);
  return {};
}

} // namespace

Status saveAdapter(const TrainedModel &model, const LoraSettings &settings,
                   const fs::path &folder) {
  const Result<models::ParsedConfig> base = models::parseConfig(model.artifact.checkpoint.config);
  const auto rename =
      base.ok() && base->decoder.adaptsAsTextModel ? models::unifiedName : models::currentName;
  std::vector<SavedTensor> factors = trainedTensors(model.artifact);
  for (SavedTensor &factor : factors)
    factor.name = std::string(kAdapterPrefix) + rename(factor.name.substr(kAdapterPrefix.size()));
  AdapterConfig config{.settings = settings,
                       .fanInFanOut = adaptsTransposed(model.artifact, factors)};
  config.settings.rank = model.artifact.training.loraRank;
  listTargets(model.artifact, config);
  const bool hasExperts = std::ranges::any_of(
      config.parameters.endings, [](const auto &name) { return name.starts_with("experts."); });
  LLMC_TRY(writeFactors(model, factors, hasExperts, folder / kAdapterWeightsFile));
  if (!model.writes())
    return {};
  // PEFT would take the base's config at its word, so only a model that it describes names it.
  const std::string module = descriptionOf(model.artifact).module;
  if (!module.empty())
    LLMC_TRY(writeFileAtomically(folder / kModuleFile, module));
  return writeFileAtomically(
      folder / kAdapterConfigFile,
      formatAdapterConfig(config, module.empty() ? baseModelName(model.baseFolder) : ""));
}

} // namespace llmc
