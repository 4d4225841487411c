#pragma once

#include <filesystem>

namespace llmc {

/// $LLMC_CACHE, or else llmc/ in the user's cache folder. Empty if there is no telling where that
/// is. It may not exist yet.
std::filesystem::path cacheFolder();

} // namespace llmc
