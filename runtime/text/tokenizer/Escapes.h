// Carries users' text through a chat template so that it cannot become a special token.
//
// The first character of each would-be token travels as its number between two noncharacters:
// "<|end|>" becomes U+FDD0 "60" U+FDD1 "|end|>". No template makes the
// token of that, and the tokenizer puts the character back once it has found the real ones.
#pragma once

#include <bitset>
#include <set>
#include <string>

namespace llmc::tokenizer {

class Escaper {
public:
  /// `special` is not empty.
  void add(std::string special);
  /// Also escapes the start of one at the end of `text`, which the next text could complete.
  /// `everywhere` escapes each character that one starts with, whatever follows it.
  std::string escape(std::string_view text, bool everywhere) const;

private:
  bool startsSpecial(std::string_view text, size_t beforeBlanks) const;

  std::set<std::string, std::less<>> specials_;
  std::set<size_t> lengths_;
  std::bitset<256> firstBytes_;
};

std::string unescape(std::string_view text);

} // namespace llmc::tokenizer
