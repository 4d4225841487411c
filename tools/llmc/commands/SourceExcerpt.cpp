#include "tools/llmc/commands/SourceExcerpt.h"

#include "runtime/base/Printable.h"

#include <fmt/format.h>

#include <algorithm>

namespace llmc {
namespace {

constexpr size_t kBytesBefore = 80, kBytesAfter = 120;
constexpr std::string_view kCut = "...";

std::string_view lineOf(std::string_view text, size_t number) {
  for (; number > 1 && !text.empty(); --number)
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  text = text.substr(0, text.find('\n'));
  return text.ends_with('\r') ? text.substr(0, text.size() - 1) : text;
}

/// Blanks as wide as `text`, which is UTF-8. Tabs stay, since their width is the terminal's choice.
std::string blanksUnder(std::string_view text) {
  std::string blanks;
  for (const char byte : text)
    if ((byte & 0xc0) != 0x80)
      blanks += byte == '\t' ? '\t' : ' ';
  return blanks;
}

} // namespace

std::string sourceExcerpt(std::string_view text, size_t line, size_t column) {
  const std::string_view whole = lineOf(text, line);
  if (line == 0 || column == 0 || whole.empty() || column > whole.size() + 1)
    return "";
  const size_t caret = column - 1, first = caret - std::min(caret, kBytesBefore);
  const std::string before =
      std::string(first > 0 ? kCut : "") + printable(whole.substr(first, caret - first), "\t");
  return fmt::format("{:>5} | {}{}{}\n{:>{}} | {}^\n", line, before,
                     printable(whole.substr(caret, kBytesAfter), "\t"),
                     caret + kBytesAfter < whole.size() ? kCut : "", "",
                     std::max<size_t>(5, fmt::formatted_size("{}", line)), blanksUnder(before));
}

} // namespace llmc
