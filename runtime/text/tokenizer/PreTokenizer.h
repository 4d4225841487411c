// Cuts normalized text into the words that no merge may cross.
#pragma once

#include "runtime/text/tokenizer/Pattern.h"
#include "runtime/text/tokenizer/TextStart.h"

#include <functional>
#include <variant>

namespace llmc::tokenizer {

struct PreTokenizer {
  struct Split {
    /// What becomes of a match.
    enum class Behavior { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };
    Pattern pattern;
    Behavior behavior;
    bool invert = false;
  };
  /// Puts `marker` before a piece that does not start with it.
  struct MarkStart {
    std::string marker;
    bool onlyAtTextStart = false;
  };
  struct MarkSpaces {
    std::string marker;
  };
  struct SpellBytes {};
  using Step = std::variant<Split, MarkStart, MarkSpaces, SpellBytes>;

  /// Each step works on the pieces that the one before it left.
  std::vector<Step> steps;

  /// Words are never empty.
  Status forEachWord(std::string_view text, TextStart start,
                     const std::function<void(std::string_view)> &visit) const;
};

} // namespace llmc::tokenizer
