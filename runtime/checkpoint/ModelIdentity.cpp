#include "runtime/checkpoint/ModelIdentity.h"

#include "models/CompareConfigs.h"
#include "models/Config.h"
#include "runtime/base/Files.h"
#include "runtime/checkpoint/CompanionFiles.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr uint64_t kMaxModuleBytes = 256 << 20;

bool holds(const fs::path &folder, const char *name) {
  std::error_code ignored;
  return !folder.empty() && fs::exists(folder / name, ignored);
}

/// The runtime has no parser for the module, and needs only this one string of it.
std::string_view lineageOf(std::string_view module) {
  const std::string start = fmt::format("{} = \"", kLineageAttribute);
  const size_t at = module.find(start);
  if (at == std::string_view::npos)
    return {};
  module.remove_prefix(at + start.size());
  return module.substr(0, module.find('"'));
}

} // namespace

ModelDescription descriptionOf(const Artifact &artifact) {
  const CheckpointReference &checkpoint = artifact.checkpoint;
  const bool isDescribed = !checkpoint.config.empty() && !checkpoint.departsFromConfig;
  return {checkpoint.config, isDescribed ? "" : artifact.source};
}

Result<std::string> readSavedModule(const fs::path &folder) {
  if (holds(folder, kConfigFile) || !holds(folder, kModuleFile))
    return std::string();
  LLMC_ASSIGN(std::string module, readFile(folder / kModuleFile, kMaxModuleBytes));
  if (lineageOf(module).empty())
    module.clear();
  return module;
}

Status checkConfigIn(const fs::path &folder, std::string_view config) {
  if (config.empty() || !holds(folder, kConfigFile))
    return {};
  const fs::path path = folder / kConfigFile;
  LLMC_ASSIGN(const std::string found, readFile(path, models::kMaxConfigBytes));
  if (const Status same = models::checkSameMaths(config, found); !same.ok())
    return fail("{} is not of the model that was imported: {}; import or compile {} itself",
                path.string(), same.message(), folder.string());
  return {};
}

Status checkModuleIn(const fs::path &folder, std::string_view module) {
  LLMC_ASSIGN(const std::string saved, readSavedModule(folder));
  const std::string_view theirs = lineageOf(saved), ours = lineageOf(module);
  if (ours.empty() || ours.find(theirs.substr(0, theirs.find(','))) != std::string_view::npos)
    return {};
  return fail("{} was trained as another model than this one; compile {}", folder.string(),
              (folder / kModuleFile).string());
}

Status checkWeightsBelong(const fs::path &folder, const Artifact &artifact) {
  LLMC_TRY(checkConfigIn(folder, artifact.checkpoint.config));
  return checkModuleIn(folder, artifact.source);
}

} // namespace llmc
