#include "runtime/text/tokenizer/PreTokenizer.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/tokenizer/ByteAlphabet.h"

#include <span>

namespace llmc::tokenizer {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

bool staysJoined(Behavior behavior, bool leftMatches, bool rightMatches) {
  return (behavior == Behavior::MergedWithPrevious && !leftMatches && rightMatches) ||
         (behavior == Behavior::MergedWithNext && leftMatches && !rightMatches) ||
         (behavior == Behavior::Contiguous && leftMatches == rightMatches);
}

Status applySteps(std::span<const PreTokenizer::Step> steps, std::string_view text, TextStart start,
                  const std::function<void(std::string_view)> &visit) {
  if (text.empty())
    return {};
  if (steps.empty()) {
    visit(text);
    return {};
  }
  const auto passOn = [&](std::string_view piece, size_t offset = 0) {
    return applySteps(steps.subspan(1), piece, offset == 0 ? start : TextStart::Piece, visit);
  };

  const PreTokenizer::Step &step = steps.front();
  if (std::holds_alternative<PreTokenizer::SpellBytes>(step))
    return passOn(toByteAlphabet(text));
  if (const auto *spaces = std::get_if<PreTokenizer::MarkSpaces>(&step))
    return passOn(replaceAll(text, " ", spaces->marker));
  if (const auto *mark = std::get_if<PreTokenizer::MarkStart>(&step)) {
    const bool marks =
        mark->onlyAtTextStart ? start == TextStart::First : start != TextStart::Continued;
    if (!marks || text.starts_with(mark->marker))
      return passOn(text);
    return passOn(mark->marker + std::string(text));
  }

  const auto &split = std::get<PreTokenizer::Split>(step);
  LLMC_ASSIGN(const std::vector<Segment> segments, split.pattern.segment(text));
  const auto matches = [&](size_t index) { return segments[index].matches != split.invert; };
  size_t begin = 0;
  for (size_t index = 0; index < segments.size(); ++index) {
    if (index + 1 < segments.size() &&
        staysJoined(split.behavior, matches(index), matches(index + 1)))
      continue;
    if (split.behavior != Behavior::Removed || !matches(index))
      LLMC_TRY(passOn(text.substr(begin, segments[index].end - begin), begin));
    begin = segments[index].end;
  }
  return {};
}

} // namespace

Status PreTokenizer::forEachWord(std::string_view text, TextStart start,
                                 const std::function<void(std::string_view)> &visit) const {
  return applySteps(steps, text, start, visit);
}

} // namespace llmc::tokenizer
