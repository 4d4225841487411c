// Rewrites of the text before it is cut into words.
#pragma once

#include "runtime/text/tokenizer/Pattern.h"
#include "runtime/text/tokenizer/TextStart.h"

#include <variant>

namespace llmc::tokenizer {

struct Normalizer {
  struct Nfc {};
  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string content;
  };
  using Step = std::variant<Nfc, Prepend, Replace>;

  std::vector<Step> steps;

  Result<std::string> apply(std::string_view text, TextStart start) const;
};

} // namespace llmc::tokenizer
