#include "runtime/text/tokenizer/Escapes.h"

#include "runtime/text/Unicode.h"

#include <algorithm>
#include <charconv>

namespace llmc::tokenizer {
namespace {

constexpr std::string_view kOpen = "\xEF\xB7\x90", kClose = "\xEF\xB7\x91";

} // namespace

void Escaper::add(std::string special) {
  firstBytes_.set(static_cast<uint8_t>(special.front()));
  lengths_.insert(special.size());
  specials_.insert(std::move(special));
}

bool Escaper::startsSpecial(std::string_view text, size_t beforeBlanks) const {
  if (!firstBytes_[static_cast<uint8_t>(text.front())])
    return false;
  // A template may trim the blanks, or leave them.
  for (const std::string_view end : {text, text.substr(0, beforeBlanks)})
    if (const auto next = specials_.lower_bound(end);
        !end.empty() && next != specials_.end() && next->starts_with(end))
      return true;
  return std::ranges::any_of(
      lengths_, [&](size_t length) { return specials_.contains(text.substr(0, length)); });
}

std::string Escaper::escape(std::string_view text, bool everywhere) const {
  std::string_view trimmed = text;
  while (!trimmed.empty() && isWhiteSpace(lastCharacter(trimmed).code))
    trimmed.remove_suffix(lastCharacter(trimmed).length);
  const size_t blanks = text.size() - trimmed.size();
  std::string escaped;
  while (!text.empty()) {
    const Utf8Character first = firstCharacter(text);
    if (text.starts_with(kOpen) ||
        (everywhere && firstBytes_[static_cast<uint8_t>(text.front())]) ||
        startsSpecial(text, text.size() - std::min(blanks, text.size())))
      escaped.append(kOpen).append(std::to_string(first.code)).append(kClose);
    else
      escaped.append(text.substr(0, first.length));
    text.remove_prefix(first.length);
  }
  return escaped;
}

std::string unescape(std::string_view text) {
  std::string plain;
  for (size_t open = 0; (open = text.find(kOpen)) != text.npos;) {
    plain.append(text.substr(0, open));
    text.remove_prefix(open + kOpen.size());
    uint32_t code = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), code);
    const std::string_view rest(end, text.end());
    const bool isCharacter = code < 0xD800 || (code >= 0xE000 && code <= 0x10FFFF);
    if (error == std::errc() && isCharacter && rest.starts_with(kClose)) {
      appendUtf8(plain, code);
      text = rest.substr(kClose.size());
    } else {
      plain.append(kOpen);
    }
  }
  return plain.append(text);
}

} // namespace llmc::tokenizer
