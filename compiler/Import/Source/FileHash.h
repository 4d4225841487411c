// A hub's ETag is the file's hash: SHA-256 for a file in LFS, and git's blob id for the others.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

/// Whether `text` is a SHA-1 or a SHA-256, as git writes them.
bool isHash(std::string_view text);

/// Whether `hash` is that of the file's contents, or of its blob in git. Its length tells which
/// function made it.
Result<bool> hasHash(const std::filesystem::path &file, std::string_view hash);

} // namespace llmc
