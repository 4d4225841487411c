#pragma once

#include <cstdint>

namespace llmc::tokenizer {

/// What a stretch of text follows, which decides whether it gets a word-start marker.
enum class TextStart : uint8_t {
  First,     ///< Nothing.
  Piece,     ///< An added token, or a split.
  Continued, ///< More of its own piece, where a long text was cut.
};

} // namespace llmc::tokenizer
