// Where a write to a path lands.
#pragma once

#include <filesystem>

namespace llmc {

/// Absolute, with no slash at the end, and with links followed, even a last one that leads to
/// nothing yet. Only a loop of links leaves a link.
std::filesystem::path resolvePath(const std::filesystem::path &path);

} // namespace llmc
