// Text to token ids and back, as transformers does it with a checkpoint's files.
#pragma once

#include "runtime/text/TextSource.h"

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace llmc {

/// Decodes ids one at a time. The pieces are whole UTF-8, and join to what `decode` gives.
class TextStream {
public:
  virtual ~TextStream() = default;
  /// The text that `id` completes, which may be none.
  virtual std::string push(int32_t id) = 0;
  /// What was still held back.
  virtual std::string finish() = 0;
};

class Tokenizer {
public:
  virtual ~Tokenizer() = default;

  /// `addSpecialTokens` applies the file's post-processor, which may add a BOS.
  virtual Result<std::vector<int32_t>> encode(std::string_view text,
                                              bool addSpecialTokens) const = 0;
  /// For what a chat template has rendered. It adds no token, and reads escaped text as plain.
  virtual Result<std::vector<int32_t>> encodeRendered(std::string_view text) const {
    return encode(text, false);
  }
  /// `text` in a form of which encodeRendered() makes no special token, whatever comes after it.
  virtual std::string escapeSpecials(std::string_view text, bool /*everywhere*/) const {
    return std::string(text);
  }
  /// What the post-processor puts before a text, and after it.
  virtual std::span<const int32_t> leadingTokens() const { return {}; }
  virtual std::span<const int32_t> trailingTokens() const { return {}; }
  /// For text that goes on: it has the leading tokens once, even if it spells them itself, and not
  /// the trailing ones.
  Result<std::vector<int32_t>> encodePrompt(std::string_view text) const;

  /// Leaves out special tokens and ids that the tokenizer does not have.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  /// With the special tokens too.
  std::string spell(std::span<const int32_t> ids) const;
  /// What decoding leaves out for a special token. Empty for any other id.
  virtual std::string_view specialText(int32_t id) const = 0;
  /// What it adds to the middle of a text, which may be part of a character. Empty if it is
  /// special.
  virtual std::string bytesOf(int32_t id) const { return decode({&id, 1}); }
  /// A stream of the text that follows `context`, so that a leading space is kept where the
  /// tokenizer would strip it from the start of a text. It borrows the tokenizer.
  virtual std::unique_ptr<TextStream> stream(std::span<const int32_t> context) const = 0;
};

/// From tokenizer.json alone.
Result<std::unique_ptr<Tokenizer>> parseTokenizer(std::string_view json);
/// With the tokens and settings of the files beside it.
Result<std::unique_ptr<Tokenizer>> loadTokenizer(const TextSource &source);

} // namespace llmc
