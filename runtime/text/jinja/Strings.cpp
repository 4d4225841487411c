#include "runtime/text/jinja/Strings.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Printing.h"

#include <algorithm>
#include <cstring>

namespace llmc::jinja {
namespace {

using Parts = std::vector<std::string>;

std::function<bool(char32_t)> isStripped(const Value &characters) {
  if (characters.isNone())
    return isSpace;
  std::u32string codes = toCodePoints(characters.string());
  std::ranges::sort(codes);
  return [codes](char32_t code) { return std::ranges::binary_search(codes, code); };
}

/// The offset of the first character that `matches`, or the end.
size_t findCharacter(std::string_view text, bool (*matches)(char32_t)) {
  size_t at = 0;
  while (at < text.size() && !matches(firstCharacter(text.substr(at)).code))
    at += firstCharacter(text.substr(at)).length;
  return at;
}

bool endsLine(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) !=
         std::u32string_view::npos;
}

void add(Parts &parts, std::string_view part) {
  parts.emplace_back(part);
  checkSize(parts.size() * kValueOverheadBytes);
}

std::string reversed(std::string_view text) {
  std::string result;
  for (; !text.empty(); text.remove_suffix(lastCharacter(text).length))
    appendUtf8(result, lastCharacter(text).code);
  return result;
}

} // namespace

std::u32string toCodePoints(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const Utf8Character character = firstCharacter(text);
    codes += character.code;
    text.remove_prefix(character.length);
  }
  return codes;
}

int64_t countCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

bool isSpace(char32_t code) { return isWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

std::string_view stripLeft(std::string_view text, const Value &characters) {
  const auto stripped = isStripped(characters);
  while (!text.empty() && stripped(firstCharacter(text).code))
    text.remove_prefix(firstCharacter(text).length);
  return text;
}

std::string_view stripRight(std::string_view text, const Value &characters) {
  const auto stripped = isStripped(characters);
  while (!text.empty() && stripped(lastCharacter(text).code))
    text.remove_suffix(lastCharacter(text).length);
  return text;
}

size_t search(std::string_view text, std::string_view part) {
  const void *found = memmem(text.data(), text.size(), part.data(), part.size());
  return found ? static_cast<const char *>(found) - text.data() : std::string_view::npos;
}

Parts split(std::string_view text, const Value &separator, int64_t limit) {
  Parts parts;
  if (separator.isNone()) {
    while (!(text = stripLeft(text)).empty()) {
      const size_t end = std::ssize(parts) == limit ? text.size() : findCharacter(text, isSpace);
      add(parts, text.substr(0, end));
      text.remove_prefix(end);
    }
    return parts;
  }
  const std::string &mark = separator.string();
  if (mark.empty())
    throw Error("the separator is empty");
  for (size_t at; std::ssize(parts) != limit && (at = search(text, mark)) != text.npos;) {
    add(parts, text.substr(0, at));
    text.remove_prefix(at + mark.size());
  }
  add(parts, text);
  return parts;
}

Parts splitFromRight(std::string_view text, const Value &separator, int64_t limit) {
  Parts parts =
      split(reversed(text), separator.isNone() ? separator : reversed(separator.string()), limit);
  std::ranges::reverse(parts);
  std::ranges::transform(parts, parts.begin(), reversed);
  return parts;
}

Parts splitLines(std::string_view text, bool keepEnds) {
  Parts lines;
  while (!text.empty()) {
    const size_t end = findCharacter(text, endsLine);
    const std::string_view rest = text.substr(end);
    const size_t next =
        end + (rest.empty() ? 0 : firstCharacter(rest).length + rest.starts_with("\r\n"));
    add(lines, text.substr(0, keepEnds ? next : end));
    text.remove_prefix(next);
  }
  return lines;
}

std::string join(const Parts &parts, std::string_view separator) {
  std::string joined;
  for (const std::string &part : parts)
    checkSize(joined.append(&part == parts.data() ? "" : separator).append(part).size());
  return joined;
}

std::string replace(std::string_view text, const std::string &from, std::string_view to,
                    int64_t limit) {
  std::string result;
  size_t at = 0;
  for (int64_t done = 0; done != limit && (at = search(text, from)) != text.npos; ++done) {
    // The empty text is found before each character, and at the end.
    if (from.empty() && done > 0) {
      if (text.empty())
        break;
      at = firstCharacter(text).length;
    }
    checkSize(result.append(text.substr(0, at)).append(to).size());
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string repeat(std::string_view text, int64_t count) {
  checkSize(text.size() * std::clamp<int64_t>(count, 0, kMaxValueBytes + 1));
  std::string repeated;
  for (; count > 0 && !text.empty(); --count)
    repeated += text;
  return repeated;
}

std::string margin(const Value &width) {
  constexpr int64_t kMaxSpaces = 1024;
  if (width.as<std::string>())
    return width.string();
  if (width.integer() > kMaxSpaces)
    throw Error("an indentation is wider than the limit of {}", kMaxSpaces);
  return repeat(" ", width.integer());
}

std::string escapeHtml(const Value &value) {
  static constexpr std::pair<const char *, const char *> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  std::string text = toText(value);
  if (!value.isMarkup())
    for (const auto &[character, entity] : kEntities)
      text = replace(text, character, entity, -1);
  return text;
}

} // namespace llmc::jinja
