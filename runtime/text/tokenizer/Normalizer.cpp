#include "runtime/text/tokenizer/Normalizer.h"

#include "runtime/text/Unicode.h"

namespace llmc::tokenizer {
namespace {

/// Replacements of replacements could otherwise grow the text exponentially.
size_t growthLimit(size_t textBytes) { return 1024 + 16 * textBytes; }

Result<std::string> replace(const Normalizer::Replace &step, std::string_view text, size_t limit) {
  LLMC_ASSIGN(const std::vector<Segment> segments, step.pattern.segment(text));
  std::string replaced;
  for (const Segment &segment : segments) {
    replaced +=
        segment.matches ? step.content : text.substr(segment.begin, segment.end - segment.begin);
    if (replaced.size() > limit)
      return fail("the tokenizer's normalizer grows the text past the limit of {} bytes", limit);
  }
  return replaced;
}

} // namespace

Result<std::string> Normalizer::apply(std::string_view text, TextStart start) const {
  std::string normalized(text);
  for (const Step &step : steps) {
    if (normalized.empty())
      break;
    if (const auto *prepend = std::get_if<Prepend>(&step)) {
      if (start != TextStart::Continued)
        normalized.insert(0, prepend->prefix);
    } else if (const auto *replacement = std::get_if<Replace>(&step)) {
      LLMC_ASSIGN(normalized, replace(*replacement, normalized, growthLimit(text.size())));
    } else {
      normalized = toNfc(normalized);
    }
  }
  return normalized;
}

} // namespace llmc::tokenizer
