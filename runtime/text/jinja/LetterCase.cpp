#include "runtime/text/jinja/LetterCase.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Strings.h"

#include <oniguruma.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <functional>

namespace llmc::jinja {
namespace {

// utf8proc's own tests miss the letters that have no counterpart, such as "ª".
bool isLower(char32_t code) { return ONIGENC_IS_CODE_LOWER(ONIG_ENCODING_UTF8, code); }
bool isUpper(char32_t code) { return ONIGENC_IS_CODE_UPPER(ONIG_ENCODING_UTF8, code); }
utf8proc_category_t categoryOf(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}
bool isCased(char32_t code) {
  return isLower(code) || isUpper(code) || categoryOf(code) == UTF8PROC_CATEGORY_LT;
}

bool isCaseIgnorable(char32_t code) {
  constexpr std::array kCategories{UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME, UTF8PROC_CATEGORY_CF,
                                   UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_SK};
  constexpr std::u32string_view kInsideWords =
      U"'.:\u00B7\u0387\u055F\u05F4\u2018\u2019\u2024\u2027\uFE13\uFE52\uFE55\uFF07\uFF0E\uFF1A";
  return std::ranges::count(kCategories, categoryOf(code)) > 0 ||
         kInsideWords.find(code) != kInsideWords.npos;
}

template <typename Iterator>
bool startsCased(const Iterator &begin, const Iterator &end) {
  const Iterator first = std::find_if_not(begin, end, isCaseIgnorable);
  return first != end && isCased(*first);
}

void appendLower(std::string &out, const std::u32string &codes, size_t at) {
  if (codes[at] == U'İ')
    out += "i\u0307";
  else if (codes[at] == U'Σ' && startsCased(codes.rend() - at, codes.rend()) &&
           !startsCased(codes.begin() + at + 1, codes.end()))
    out += "ς";
  else
    appendUtf8(out, utf8proc_tolower(static_cast<int32_t>(codes[at])));
}

/// The letters that become several in capitals are those that case folding expands.
void appendUpper(std::string &out, char32_t code, bool title) {
  constexpr int32_t kIota = U'ι', kIotaBelow = 0x345;
  const auto letter = static_cast<int32_t>(code);
  const int32_t simple = title ? utf8proc_totitle(letter) : utf8proc_toupper(letter);
  std::array<int32_t, 4> folded{};
  const auto count =
      utf8proc_decompose_char(letter, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || isUpper(code) || (title && categoryOf(simple) == UTF8PROC_CATEGORY_LT))
    return appendUtf8(out, simple);
  bool started = false;
  for (int at = 0; at < count; ++at) {
    const int32_t part = folded[at];
    appendUtf8(out, !title || !started ? utf8proc_toupper(part)
                    : part == kIota    ? kIotaBelow
                                       : part);
    started |= isCased(part);
  }
}

} // namespace

std::string changeCase(std::string_view text, LetterCase wanted) {
  const std::u32string codes = toCodePoints(text);
  std::string out;
  for (size_t at = 0; at < codes.size(); ++at) {
    const bool initial = at == 0 || (wanted == LetterCase::Title && !isCased(codes[at - 1]));
    if (wanted == LetterCase::Upper || (wanted != LetterCase::Lower && initial))
      appendUpper(out, codes[at], wanted != LetterCase::Upper);
    else
      appendLower(out, codes, at);
  }
  return out;
}

bool hasCase(std::string_view text, LetterCase wanted) {
  std::u32string codes = toCodePoints(text);
  std::erase_if(codes, std::not_fn(isCased));
  return !codes.empty() &&
         std::ranges::all_of(codes, wanted == LetterCase::Lower ? isLower : isUpper);
}

} // namespace llmc::jinja
