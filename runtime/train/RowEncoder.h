// Turns one row of training data into tokens, with a checkpoint's own tokenizer and chat template.
#pragma once

#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Tokenizer.h"
#include "runtime/train/Dataset.h"

namespace llmc {

struct TurnText;

/// Tokens of any length.
struct EncodedRow {
  std::vector<int32_t> tokens;
  /// Of the prompt. Running text has none, and may be cut anywhere.
  std::optional<int64_t> promptLength;
  std::vector<Gap> gaps;

  Example example() const { return {tokens, std::max<int64_t>(1, promptLength.value_or(0)), gaps}; }
};

class RowEncoder {
public:
  /// Borrows `options`. The tokenizer and the template are loaded when a row first needs them.
  explicit RowEncoder(const DataOptions &options) : options_(options) {}

  /// A document, with one BOS if the tokenizer adds one, and one EOS.
  Result<EncodedRow> fromText(std::string_view text);
  /// Takes what RowShapes gives. Only a conversation can make several rows, or none.
  Result<std::vector<EncodedRow>> fromJson(nlohmann::ordered_json row);

private:
  Status loadTokenizerOnce();
  bool isEos(int32_t token) const;
  bool trimToOwnEos(EncodedRow &row) const;
  void endDocument(EncodedRow &row) const;
  Result<EncodedRow> join(const std::string &prompt, std::string_view completion, bool addBos);

  Result<EncodedRow> encodeTurn(const TurnText &text, std::string_view turn);
  Result<EncodedRow> fromTurn(const TurnText &text);
  Status checkRole(const std::string &role) const;
  Result<std::vector<EncodedRow>> fromConversation(nlohmann::ordered_json row);

  const DataOptions &options_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatTemplate> template_;
  std::vector<int32_t> eosTokens_;
};

} // namespace llmc
