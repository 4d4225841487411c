#include "tools/cli/Merge.h"

#include "models/ReadConfig.h"
#include "models/TensorNames.h"
#include "runtime/base/Json.h"
#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/MergeCheckpoint.h"
#include "runtime/checkpoint/OutputLock.h"
#include "runtime/checkpoint/StagedFolder.h"
#include "runtime/executor/CheckpointSearch.h"
#include "runtime/text/TextSource.h"
#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

struct Base {
  Checkpoint checkpoint;
  Conventions conventions;
  ModelDescription description;
};

/// A model that llmc cannot import can still be merged, with its tensors taken as they stand.
Conventions readConventions(const fs::path &folder) {
  const Result<models::ParsedConfig> config = models::readConfig(folder / kConfigFile);
  if (!config.ok()) {
    if (std::error_code ignored; !fs::exists(folder / kModuleFile, ignored))
      printWarning(config.status().message() + "; the adapter's names must match exactly");
    const Result<Json> stated = readOptionalJsonObject(folder / kConfigFile);
    return {.mayHaveUnknownTies =
                !stated.ok() || stated->value("tie_word_embeddings", Json()) != false};
  }
  const models::Decoder &decoder = config->decoder;
  const std::string head = decoder.head + ".weight";
  Conventions conventions{
      .naming = {.optionalPrefix = decoder.optionalPrefix},
      .isInputMajor = [head, inLayers = decoder.inputMajorMatrices,
                       inStacks = decoder.inputMajorExperts](const std::string &tensor) {
        return models::fusedProjections(tensor).empty() ? inLayers && tensor != head : inStacks;
      }};
  if (decoder.tiedHead)
    conventions.naming.ties.emplace_back(decoder.pathOf(decoder.embedding) + ".weight", head);
  return conventions;
}

Result<Base> openBase(const fs::path &path, const fs::path &adapter) {
  std::error_code ignored;
  if (!fs::exists(path, ignored))
    return fail("{} does not exist; name a checkpoint's folder or an artifact", path.string());
  if (fs::is_directory(path, ignored) || path.extension() == ".safetensors" ||
      path.extension() == ".json" || path.extension() == ".gguf") {
    LLMC_ASSIGN(Checkpoint checkpoint, Checkpoint::open(path));
    Conventions conventions = readConventions(checkpoint.folder());
    // An adapter that was trained on an edited model brings that model along.
    LLMC_ASSIGN(std::string module, readSavedModule(adapter));
    LLMC_TRY(checkModuleIn(checkpoint.folder(), module));
    if (module.empty()) {
      LLMC_ASSIGN(module, readSavedModule(checkpoint.folder()));
    }
    return Base{std::move(checkpoint), std::move(conventions), {.module = std::move(module)}};
  }
  LLMC_ASSIGN(const Artifact artifact, readArtifact(path));
  const fs::path found = findCheckpoint(artifact.checkpoint, path);
  if (artifact.randomWeights || found.empty())
    return fail("{} {}; name the checkpoint's folder in its place", path.string(),
                artifact.randomWeights ? "has random weights" : "leads to no checkpoint");
  LLMC_ASSIGN(Checkpoint checkpoint, Checkpoint::open(found));
  LLMC_TRY(checkWeightsBelong(checkpoint.folder(), artifact));
  LLMC_TRY(checkModuleIn(adapter, artifact.source));
  return Base{std::move(checkpoint), conventionsOf(artifact), descriptionOf(artifact)};
}

bool holdsBase(const fs::path &folder, const Checkpoint &base) {
  // The base's files may be links into another folder.
  return liesWithin(base.folder(), folder) ||
         std::ranges::any_of(base.tensors(), [&](const StoredTensor &tensor) {
           return liesWithin(tensor.file->path(), folder);
         });
}

/// Replacing a folder deletes what it holds, so it may hold nothing but an earlier result.
Status checkOutput(const MergeOptions &options, const Checkpoint &base) {
  const std::string &output = options.output;
  std::error_code error;
  if (!fs::exists(output, error))
    return {};
  if (!fs::is_directory(output, error))
    return fail("{} is a file; -o names a folder", output);
  if (holdsBase(output, base))
    return fail("{} holds the base model, which is never overwritten; name another folder", output);
  LLMC_ASSIGN(const std::string module, readSavedModule(output));
  for (fs::directory_iterator entry(output, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != kWeightsFile && !isCompanionFile(name) && (name != kModuleFile || module.empty()))
      return fail("{} exists and holds {}, which is no part of a merged model; name another folder",
                  output, name);
  }
  if (error)
    return fail("cannot read {}: {}", output, error.message());
  if (!options.overwrite && !fs::is_empty(output, error))
    return fail("{} exists; name another folder, or pass --overwrite", output);
  return {};
}

} // namespace

Status merge(const MergeOptions &options) {
  LLMC_ASSIGN(const Base base, openBase(options.base, options.adapter));
  LLMC_ASSIGN(Adapter adapter, Adapter::open(options.adapter));
  LLMC_ASSIGN(const OutputLock lock, OutputLock::acquire(options.output));
  LLMC_TRY(checkOutput(options, base.checkpoint));
  LLMC_ASSIGN(const auto staged, StagedFolder::create(options.output));
  ProgressBar bar("merging", ProgressBar::Unit::Bytes);
  LLMC_TRY(
      mergeCheckpoint(base.checkpoint, std::move(adapter), staged->path(),
                      {.conventions = base.conventions,
                       .description = base.description,
                       .type = options.type,
                       .warn = printWarning,
                       .progress = [&](int64_t done, int64_t total) { bar.update(done, total); }}));
  LLMC_TRY(writeOwnTextFiles({base.checkpoint.folder(), options.adapter}, staged->path()));
  return staged->commit();
}

} // namespace llmc
