#include "runtime/base/Printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <optional>

namespace llmc {
namespace {

struct Character {
  std::string_view bytes;
  std::optional<char32_t> code; ///< Nothing for a byte that is not UTF-8.

  bool isControl() const { return code && (*code < 0x20 || (*code >= 0x7f && *code < 0xa0)); }
};

Character firstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0)
    return {text.substr(0, 1), lead};
  const Character invalid{text.substr(0, 1)};
  if (length == 1 || length > std::min<size_t>(4, text.size()))
    return invalid;
  char32_t code = lead & (0x7f >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (std::countl_one(byte) != 1)
      return invalid;
    code = code << 6 | (byte & 0x3f);
  }
  // A lenient terminal would read an overlong form as the control character that it spells.
  constexpr char32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  if (code < kLeastOfLength[length] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
    return invalid;
  return {text.substr(0, length), code};
}

} // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const Character next = firstCharacter(text);
    const bool isKept = kept.find(next.bytes) != std::string_view::npos;
    shown += next.code && (!next.isControl() || isKept) ? next.bytes : "?";
    text.remove_prefix(next.bytes.size());
  }
  return shown;
}

std::string printableJson(std::string_view json) {
  std::string shown;
  while (!json.empty()) {
    const Character next = firstCharacter(json);
    // C0 is already escaped in strings, so what is left of it is white space between values.
    if (!next.code || (next.isControl() && *next.code >= 0x7f))
      shown += fmt::format("\\u{:04x}", static_cast<unsigned>(next.code.value_or(0xfffd)));
    else
      shown += next.bytes;
    json.remove_prefix(next.bytes.size());
  }
  return shown;
}

std::string printableLine(std::string message) {
  message.erase(message.find_last_not_of('\n') + 1);
  std::ranges::replace(message, '\n', ' ');
  return printable(message);
}

} // namespace llmc
