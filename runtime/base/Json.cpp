#include "runtime/base/Json.h"

#include "runtime/base/Files.h"

namespace llmc {
namespace {

bool nestsTooDeeply(std::string_view text) {
  int64_t depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"')
      inString = !inString;
    else if (inString)
      at += character == '\\';
    else if (character == '[' || character == '{')
      ++depth;
    else if (character == ']' || character == '}')
      --depth;
    if (depth > kMaxJsonDepth)
      return true;
  }
  return false;
}

} // namespace

Result<Json> parseJson(std::string_view text) {
  if (text.starts_with("version https://git-lfs"))
    return fail("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return fail("the text is UTF-16; save it as UTF-8");
  if (nestsTooDeeply(text))
    return fail("JSON is nested deeper than the limit of {}", kMaxJsonDepth);
  try {
    return Json::parse(text);
  } catch (const Json::exception &error) {
    // Drops the library's "[json.exception...] " tag and a long quotation of the input.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    return fail("invalid JSON: {}", reason.substr(0, 200));
  }
}

Result<Json> parseJsonLine(std::string_view line) {
  Result<Json> parsed = parseJson(line);
  if (parsed.ok())
    return parsed;
  constexpr std::string_view kNumber = "line 1, ";
  std::string message = parsed.status().message();
  if (const size_t at = message.find(kNumber); at != std::string::npos)
    message.erase(at, kNumber.size());
  return Status::failure(std::move(message));
}

Result<Json> readJsonFile(const std::filesystem::path &path) {
  LLMC_ASSIGN(const std::string text, readFile(path, kMaxJsonFileBytes));
  return parseJson(text).within(path.string());
}

Result<Json> readOptionalJsonObject(const std::filesystem::path &path) {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored)))
    return Json::object();
  LLMC_ASSIGN(Json object, readJsonFile(path));
  if (!object.is_object())
    return fail("{}: expected a JSON object, found {}", path.string(), jsonExcerpt(object));
  return object;
}

std::string jsonExcerpt(const Json &value) {
  constexpr size_t kLongest = 60;
  // Escaped to ASCII, so that the cut splits no character.
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

} // namespace llmc
