#include "runtime/text/tokenizer/GatherTokens.h"

#include <set>

namespace llmc::tokenizer {
namespace {

/// Like the `tokenizers` library, this pays no heed to the id that a file states: a token has its
/// id in the vocabulary, or else the next free one.
class TokenList {
public:
  explicit TokenList(const Vocabulary &vocabulary)
      : vocabulary_(vocabulary), nextId_(static_cast<int32_t>(vocabulary.size())) {}

  const AddedToken *find(const std::string &content) const {
    const auto place = places_.find(content);
    return place == places_.end() ? nullptr : &tokens_[place->second];
  }

  /// A token that is added again keeps its id, and stays special if it was.
  void add(AddedToken token) {
    if (token.content.empty())
      return;
    const auto [place, isNew] = places_.try_emplace(token.content, tokens_.size());
    if (isNew) {
      const std::optional<int32_t> known = vocabulary_.find(token.content);
      token.id = known ? *known : nextId_++;
      tokens_.push_back(std::move(token));
      return;
    }
    AddedToken &earlier = tokens_[place->second];
    token.id = earlier.id;
    token.special |= earlier.special;
    earlier = std::move(token);
  }

  std::vector<AddedToken> take() { return std::move(tokens_); }

private:
  const Vocabulary &vocabulary_;
  int32_t nextId_;
  std::vector<AddedToken> tokens_;
  std::unordered_map<std::string, size_t> places_;
};

bool haveSameFlags(const AddedToken &left, const AddedToken &right) {
  const auto flags = [](const AddedToken &token) {
    return std::tie(token.singleWord, token.stripLeft, token.stripRight, token.normalized,
                    token.special);
  };
  return flags(left) == flags(right);
}

} // namespace

Result<std::vector<AddedToken>> gatherAddedTokens(Section file, const TokenizerConfig &config,
                                                  const Vocabulary &vocabulary) {
  TokenList tokens(vocabulary);
  std::map<int64_t, AddedToken> listed = config.addedTokens;
  if (file["added_tokens"].present()) {
    LLMC_ASSIGN(const auto entries, file.list("added_tokens"));
    for (const Json &entry : entries) {
      LLMC_ASSIGN(const AddedToken token, readAddedToken(Section(entry)).within("added_tokens"));
      if (config.kind == TokenizerClass::Plain)
        tokens.add(token);
      if (const Result<uint64_t> id = Section(entry).count("id"); id.ok() && !config.listsAllTokens)
        listed[static_cast<int64_t>(*id)] = token;
    }
  }

  std::vector<AddedToken> special;
  std::set<std::string> named;
  for (const auto &[name, token] : config.namedTokens) {
    special.push_back(token);
    named.insert(token.content);
  }
  special.insert(special.end(), config.extraTokens.begin(), config.extraTokens.end());

  for (auto &[id, token] : listed) {
    if (const AddedToken *known = tokens.find(token.content); known && haveSameFlags(*known, token))
      continue;
    token.special |= named.contains(token.content);
    tokens.add(token);
  }
  for (const AddedToken &token : special)
    if (!tokens.find(token.content))
      tokens.add(token);
  // This class adds its special tokens once more, without their flags.
  if (config.kind == TokenizerClass::Qwen2)
    for (const AddedToken &token : special)
      tokens.add({.content = token.content, .special = true});
  return tokens.take();
}

} // namespace llmc::tokenizer
