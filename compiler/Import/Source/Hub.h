// From a hub id to a model in the Hugging Face cache.
#pragma once

#include "compiler/Import/ImportOptions.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

struct HubId {
  std::string repository; ///< OWNER/NAME.
  std::string revision;   ///< A branch, a tag or a commit.
  std::string tag;        ///< Of a GGUF file, such as Q4_K_M. May be empty.

  /// From OWNER/NAME[:TAG][@REVISION].
  static std::optional<HubId> parse(std::string_view text);
};

/// Downloads the config, the tokenizer and the safetensors weights, and returns their folder; or
/// else a GGUF file, and returns that. If the hub does not serve them, a whole copy in the cache
/// will do.
Result<std::filesystem::path> fetchFromHub(const HubId &id, const ImportOptions &options);

} // namespace llmc
