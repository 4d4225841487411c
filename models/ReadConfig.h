// From a Hugging Face config.json to a Decoder.
#pragma once

#include "models/Decoder.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc::models {

struct ParsedConfig {
  Decoder decoder;
  std::vector<std::string> warnings; ///< Such as a key that means nothing to this family.
  bool statesDataType = false;       ///< If not, the decoder says f32.
  std::string json;                  ///< The config itself, on one line.
};

/// Whether a key is, in any family, about bookkeeping, training, generation or another head.
bool isBookkeeping(std::string_view key);

/// Every key that changes the maths is honoured, or refused by name.
Result<ParsedConfig> parseConfig(std::string_view text);

/// The same, with the file's name before each message.
Result<ParsedConfig> readConfig(const std::filesystem::path &path);

} // namespace llmc::models
