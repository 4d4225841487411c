// The one place where JSON text is parsed.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json.hpp>

#include <filesystem>

namespace llmc {

using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr uint64_t kMaxJsonFileBytes = 256 << 20;

/// Accepts a byte-order mark. Refuses nesting past kMaxJsonDepth before building anything.
Result<Json> parseJson(std::string_view text);

/// The same for one line of a file. A failure gives the column alone, as the caller knows the line.
Result<Json> parseJsonLine(std::string_view line);

Result<Json> readJsonFile(const std::filesystem::path &path);
/// A missing file is an empty object. A link to one is an error.
Result<Json> readOptionalJsonObject(const std::filesystem::path &path);

/// A value as a message shows it: short, in ASCII and on one line.
std::string jsonExcerpt(const Json &value);

} // namespace llmc
