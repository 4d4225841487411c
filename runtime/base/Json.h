// The one place where JSON text is parsed.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json.hpp>

#include <filesystem>

namespace llmc {

using Json = nlohmann::json;
/// Keeps an object's keys in the order written. Looking one up takes time in their number.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;
inline constexpr uint64_t kMaxJsonFileBytes = 256 << 20;

/// Reads what Python's json.load does, so also `Infinity`, `-Infinity` and `NaN`, and accepts a
/// byte-order mark. Refuses nesting past kMaxJsonDepth before building anything.
Result<Json> parseJson(std::string_view text);
Result<OrderedJson> parseOrderedJson(std::string_view text);

/// The same for one line of a file. A failure gives the column alone, as the caller knows the line.
Result<Json> parseJsonLine(std::string_view line);
Result<OrderedJson> parseOrderedJsonLine(std::string_view line);

Result<Json> readJsonFile(const std::filesystem::path &path);
/// A missing file is an empty object. A link to one is an error.
Result<Json> readOptionalJsonObject(const std::filesystem::path &path);

/// A value as a message shows it: short, in ASCII and on one line.
std::string jsonExcerpt(const Json &value);
std::string orderedJsonExcerpt(const OrderedJson &value);

} // namespace llmc
