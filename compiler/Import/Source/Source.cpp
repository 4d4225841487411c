#include "compiler/Import/Source/Source.h"

#include "compiler/Import/Source/Hub.h"
#include "models/Presets.h"
#include "models/ReadConfig.h"
#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/checkpoint/gguf/GgufNames.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

void warn(const ImportOptions &options, const std::string &message) {
  if (options.warn)
    options.warn(message);
}

Result<models::ParsedConfig> readConfig(const fs::path &path, const ImportOptions &options) {
  LLMC_ASSIGN(models::ParsedConfig config, models::readConfig(path));
  for (const std::string &warning : config.warnings)
    warn(options, warning);
  return config;
}

/// Says what a folder without a config holds instead.
Status explainMissingConfig(const fs::path &folder) {
  std::error_code ignored;
  if (fs::is_directory(folder / "snapshots", ignored))
    return fail("{} is a repository in a hub cache; name its hub id, or a folder under snapshots",
                folder.string());
  if (Checkpoint::isIn(folder))
    LLMC_TRY(Checkpoint::open(folder).status());
  return fail("{} has no {}", folder.string(), kConfigFile);
}

Result<Source> fromGguf(const fs::path &path, const ImportOptions &options) {
  LLMC_ASSIGN(const GgufModel model, openGgufModel(path));
  LLMC_ASSIGN(models::ParsedConfig config, readConfig(model.folder / kConfigFile, options));
  // The file's own name is kept: in a hub cache it is a link to a blob.
  const fs::path first = model.files.front()->path();
  std::error_code ignored;
  const fs::path folder = fs::canonical(fs::absolute(first, ignored).parent_path(), ignored);
  return Source{ggufStemOf(first.filename()), std::move(config.decoder), std::move(config.json),
                folder / first.filename()};
}

Result<Source> fromFolder(const fs::path &folder, const ImportOptions &options) {
  LLMC_ASSIGN(const fs::path gguf, findGguf(folder));
  if (!gguf.empty())
    return fromGguf(gguf, options);
  std::error_code error;
  if (!fs::exists(folder / kConfigFile, error) && !error)
    return explainMissingConfig(folder);
  LLMC_ASSIGN(models::ParsedConfig config, readConfig(folder / kConfigFile, options));
  const fs::path absolute = fs::canonical(folder, error);
  Source source{absolute.filename(), std::move(config.decoder), std::move(config.json)};
  if (!Checkpoint::isIn(folder)) {
    if (!options.configOnly)
      warn(options, fmt::format("{} has no weights; the model will need --weights or "
                                "--random-weights",
                                folder.string()));
    return source;
  }

  source.checkpoint = absolute;
  const Result<Checkpoint> checkpoint = Checkpoint::open(folder);
  if (!checkpoint.ok())
    return options.configOnly ? Result<Source>(std::move(source)) : checkpoint.status();
  models::Decoder &decoder = source.decoder;
  const StoredTensor *embedding =
      checkpoint->find(decoder.embedding + ".weight", decoder.optionalPrefix);
  if (!config.statesDataType && embedding && embedding->type)
    decoder.dataType = *embedding->type;
  return source;
}

Result<Source> fromFile(const fs::path &path, const ImportOptions &options) {
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const fs::path extension = path.extension();
  if (extension == ".safetensors" || path.filename() == "model.safetensors.index.json")
    return fail("{} holds weights alone; name its folder, which needs a {}", path.string(),
                kConfigFile);
  if (const Result<fs::path> gguf = findGguf(path); gguf.ok() && !gguf->empty())
    return fromGguf(path, options);
  if (extension == ".bin" || extension == ".pt" || extension == ".pth")
    return fail("{} is a PyTorch pickle; load the model with transformers, write it out with "
                "save_pretrained, and name that folder",
                path.string());
  if (extension == ".mlir" || extension == ".llmc")
    return fail("{} is already imported; name a folder, a config file, a preset or a hub id",
                path.string());
  if (path.filename() == kConfigFile && Checkpoint::isIn(folder))
    return fromFolder(folder, options);
  LLMC_ASSIGN(models::ParsedConfig config, readConfig(path, options));
  return Source{path.stem(), std::move(config.decoder), std::move(config.json)};
}

} // namespace

Result<Source> resolveSource(const std::string &source, const ImportOptions &options) {
  std::error_code error;
  const fs::file_status status = fs::status(source, error);
  if (fs::is_directory(status))
    return fromFolder(source, options);
  if (fs::exists(status))
    return fromFile(source, options);
  if (std::optional<models::ParsedConfig> preset = models::findPreset(source))
    return Source{source, std::move(preset->decoder), std::move(preset->json)};

  const std::optional<HubId> id = HubId::parse(source);
  const bool namesFile = source.ends_with(".json") || source.ends_with(".gguf");
  if (id && (!namesFile || !id->tag.empty())) {
    LLMC_ASSIGN(const fs::path path, fetchFromHub(*id, options).within(source));
    // Offline, it may be the only one in the cache and not the only one in the repository.
    if (id->tag.empty() && path.extension() == ".gguf")
      warn(options, fmt::format("{} has no tag; using {}", source, path.filename().string()));
    LLMC_ASSIGN(Source model, fs::is_directory(path, error) ? fromFolder(path, options)
                                                            : fromGguf(path, options));
    model.name = id->repository + (id->tag.empty() ? "" : ":" + id->tag);
    return model;
  }
  if (source.find('/') != std::string::npos || namesFile)
    return fail("cannot open {}: {}", source, error.message());
  return fail("\"{}\" is no file, folder, preset (see `llmc models`) or hub id (OWNER/NAME)",
              source);
}

} // namespace llmc
