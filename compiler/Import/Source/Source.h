// Finds what a SOURCE on the command line names.
#pragma once

#include "compiler/Import/ImportOptions.h"
#include "models/Decoder.h"
#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

struct Source {
  std::string name;
  models::Decoder decoder;
  std::string config;               ///< As JSON.
  std::filesystem::path checkpoint; ///< An absolute folder, or empty if there are no weights.
};

/// Tries a folder or file, then a preset, then a hub id, which is downloaded.
Result<Source> resolveSource(const std::string &source, const ImportOptions &options);

} // namespace llmc
