// Whole-file reads and writes whose errors name the file.
#pragma once

#include "runtime/base/Status.h"

#include <cstdint>
#include <filesystem>

namespace llmc {

/// Reads a file or a pipe. One longer than `maxBytes` is refused.
Result<std::string> readFile(const std::filesystem::path &path, uint64_t maxBytes);

/// Writes beside `path` and renames, so a failure leaves the old file as it was. The new file has
/// the old one's permissions. A device or pipe, such as /dev/stdout, is written directly.
Status writeFileAtomically(const std::filesystem::path &path, std::string_view contents);

} // namespace llmc
