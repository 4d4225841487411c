// Names come from models and files, and must not be able to steer the terminal.
#pragma once

#include <string>
#include <string_view>

namespace llmc {

/// `text` with a question mark for each control character that is not among those `kept`.
inline std::string printable(std::string text, std::string_view kept = "") {
  for (char &character : text)
    if ((static_cast<unsigned char>(character) < ' ' || character == '\x7f') &&
        kept.find(character) == std::string_view::npos)
      character = '?';
  return text;
}

} // namespace llmc
