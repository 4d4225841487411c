// What tokenizer_config.json and its older companions add to tokenizer.json, read as transformers'
// AutoTokenizer reads them.
#pragma once

#include "runtime/text/TextSource.h"
#include "runtime/text/tokenizer/AddedTokens.h"
#include "runtime/text/tokenizer/Section.h"

#include <map>

namespace llmc::tokenizer {

/// Every class of transformers but the plain one keeps only the vocabulary, the merges and the
/// post-processor of tokenizer.json, and builds the other steps itself.
enum class TokenizerClass : uint8_t {
  Plain,
  Llama,
  CodeLlama,
  Qwen2,
  Qwen35,
  Gpt2,
  GptNeoX,
  Gemma
};

struct TokenizerConfig {
  std::string origin; ///< For messages.
  TokenizerClass kind = TokenizerClass::Plain;

  /// Such as "bos_token", in the order in which new ones get their ids.
  std::vector<std::pair<std::string, AddedToken>> namedTokens;
  std::vector<AddedToken> extraTokens; ///< Special tokens without a name.
  /// "added_tokens_decoder", or else added_tokens.json. The ids only order them.
  std::map<int64_t, AddedToken> addedTokens;
  bool listsAllTokens = false; ///< Those of tokenizer.json are then not laid over them.

  std::optional<bool> addPrefixSpace;
  bool legacy = false, splitSpecialTokens = false, fixMistralRegex = false;
  bool sanitizesControlTokens = false;

  const AddedToken *named(std::string_view name) const;
};

Result<TokenizerConfig> readTokenizerConfig(const TextSource &source);

/// A token's object, in tokenizer.json or beside it. `special` is for one that does not say.
Result<AddedToken> readAddedToken(Section entry, bool special = false);

} // namespace llmc::tokenizer
