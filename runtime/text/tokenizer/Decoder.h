// Turns tokens back into text, one at a time.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace llmc::tokenizer {

/// A file's chain of decoders, as the stages that every supported chain reduces to, in order.
struct Decoder {
  struct Replacement {
    std::string from;
    std::string to;
    bool dropInFirstToken = false;
  };
  enum class Bytes { None, ByteLevel, Fallback };

  std::vector<Replacement> replacements; ///< Within each token.
  Bytes bytes = Bytes::None;
  std::string separator; ///< Between tokens.
  std::string stripped;  ///< A character removed from the start of the text, up to...
  size_t stripCount = 0; ///< ...this many times.
};

/// Borrows the decoder. What it returns is whole UTF-8, with U+FFFD for bytes that are not.
class DecoderState {
public:
  explicit DecoderState(const Decoder &decoder)
      : decoder_(decoder), leftToStrip_(decoder.stripCount) {}

  std::string push(std::string_view token);
  std::string bytesOf(std::string_view token) const;
  std::string finish() { return release(/*atEnd=*/true); }

private:
  std::string release(bool atEnd);

  const Decoder &decoder_;
  std::string held_; ///< The start of a character, between calls.
  size_t leftToStrip_;
  bool atFirstToken_ = true;
};

} // namespace llmc::tokenizer
