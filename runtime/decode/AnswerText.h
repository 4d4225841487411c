// The text of an answer as its tokens arrive, cut at the first stop string.
// Stop strings are sought in the text with its special tokens, and the answer is without them.
#pragma once

#include "runtime/text/Tokenizer.h"

namespace llmc {

class AnswerText {
public:
  /// Borrows `tokenizer` and `stops`. A stop string must lie wholly after `context`.
  AnswerText(const Tokenizer &tokenizer, std::span<const int32_t> context,
             std::span<const std::string> stops)
      : tokenizer_(tokenizer), stream_(tokenizer.stream(context)), stops_(stops) {}

  /// With `showsSpecial`, the answer keeps the text of a special token.
  void push(int32_t token, bool showsSpecial = false);
  /// No more tokens will come.
  void finish();

  bool stopped() const { return stopped_; }
  /// The text so far, less an end that may turn out to begin a stop string. It only grows.
  std::string_view settled() const;

private:
  void append(std::string_view piece, bool shown);
  /// The bytes of the answer among the last `count` of `tail_`.
  size_t shownAmongLast(size_t count) const;

  const Tokenizer &tokenizer_;
  std::unique_ptr<TextStream> stream_;
  std::span<const std::string> stops_;
  std::string text_;
  /// The end of the text with its special tokens, as far back as a stop string can reach.
  std::string tail_;
  std::vector<bool> isShown_; ///< For each byte of it.
  bool stopped_ = false, finished_ = false;
};

} // namespace llmc
