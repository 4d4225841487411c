// Which model a folder's weights belong to. Its config.json says so, or, for a model that no config
// describes, the model.mlir that training or merging saved beside them.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

inline constexpr char kModuleFile[] = "model.mlir";

/// On the checkpoint op of Artifact::source: the hash of that model, and then those of the saved
/// models that it was edited from, in hexadecimal with commas between.
inline constexpr std::string_view kLineageAttribute = "llmc.lineage";

/// What a model's weights are saved with.
struct ModelDescription {
  std::string config; ///< The config.json that the model came from, if it is known.
  std::string module; ///< Its text, if no config describes it.
};

ModelDescription descriptionOf(const Artifact &artifact);

/// The model.mlir that was saved in `folder` in place of a config.json, or nothing.
Result<std::string> readSavedModule(const std::filesystem::path &folder);

/// Refuses weights in `folder` whose config asks for other maths than `config`, which may be empty
/// for unknown.
Status checkConfigIn(const std::filesystem::path &folder, std::string_view config);

/// Refuses weights or an adapter in `folder` that were saved as another model than `module`, and
/// not as one that it was edited from.
Status checkModuleIn(const std::filesystem::path &folder, std::string_view module);

/// Both checks.
Status checkWeightsBelong(const std::filesystem::path &folder, const Artifact &artifact);

} // namespace llmc
