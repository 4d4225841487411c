// Turns one row of training data into tokens, with a checkpoint's own tokenizer and chat template.
#pragma once

#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Tokenizer.h"
#include "runtime/train/Dataset.h"

namespace llmc {

/// Tokens of any length.
struct EncodedRow {
  std::vector<int32_t> tokens;
  /// Of the prompt. Running text has none, and may be cut anywhere.
  std::optional<int64_t> promptLength;
};

class RowEncoder {
public:
  /// Borrows `options`. The tokenizer and the template are loaded when a row first needs them.
  explicit RowEncoder(const DataOptions &options) : options_(options) {}

  /// A document, with the tokenizer's BOS and the model's EOS.
  Result<EncodedRow> fromText(std::string_view text);
  /// A conversation gives one row for each turn of the assistant, and any other form just one.
  Result<std::vector<EncodedRow>> fromJson(const nlohmann::json &row);

private:
  Status loadTokenizerOnce();
  Result<std::vector<int32_t>> encode(std::string_view text, bool addSpecialTokens);
  void endWithEos(std::vector<int32_t> &tokens) const;
  Result<EncodedRow> join(const std::string &prompt, const std::string &completion,
                          bool addSpecialTokens);

  Result<EncodedRow> fromTurn(const nlohmann::json &before, const nlohmann::json &answer);
  Result<std::vector<EncodedRow>> fromMessages(const nlohmann::json &messages);
  Result<std::vector<EncodedRow>> fromPair(const nlohmann::json &row);

  const DataOptions &options_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::unique_ptr<ChatTemplate> template_;
  std::vector<int32_t> eosTokens_;
};

} // namespace llmc
