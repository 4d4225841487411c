// The files that go with a checkpoint's weights: its config, generation config and tokenizer.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

inline constexpr char kConfigFile[] = "config.json";
inline constexpr char kWeightsFile[] = "model.safetensors";

/// How the new weights differ from what the old config says.
struct ConfigChanges {
  std::optional<DataType> type;
  bool untie = false;
};

struct ModelDescription;

/// Copies those that `from` has, as files of their own: in a hub cache they are links. `from` may
/// be empty. Its config is taken only if it describes `model`. Otherwise the model's own config is
/// written, or else its module.
Status writeCompanionFiles(const ModelDescription &model, const std::filesystem::path &from,
                           const std::filesystem::path &to, const ConfigChanges &changes);

bool isCompanionFile(std::string_view name);

} // namespace llmc
