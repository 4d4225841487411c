#include "runtime/text/tokenizer/AddedTokens.h"

#include "runtime/text/Unicode.h"

namespace llmc::tokenizer {
namespace {

uint64_t edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }

bool touchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && isWordCharacter(lastCharacter(before).code)) ||
         (!after.empty() && isWordCharacter(firstCharacter(after).code));
}

} // namespace

void AddedTokenMatcher::add(const AddedToken &token) {
  uint32_t node = 0;
  for (const char byte : token.content)
    node = children_.try_emplace(edge(node, byte), children_.size() + 1).first->second;
  tokens_.insert_or_assign(node, token);
  firstBytes_.set(static_cast<uint8_t>(token.content.front()));
}

const AddedToken *AddedTokenMatcher::longestPrefix(std::string_view text) const {
  if (!firstBytes_[static_cast<uint8_t>(text.front())])
    return nullptr;
  const AddedToken *longest = nullptr;
  uint32_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find(edge(node, byte));
    if (child == children_.end())
      break;
    node = child->second;
    if (const auto token = tokens_.find(node); token != tokens_.end())
      longest = &token->second;
  }
  return longest;
}

std::vector<AddedTokenMatcher::Piece> AddedTokenMatcher::split(std::string_view text) const {
  std::vector<Piece> pieces;
  size_t taken = 0; // Runs ahead of `at` over white space that a token swallowed.
  for (size_t at = 0; at < text.size();) {
    const AddedToken *token = longestPrefix(text.substr(at));
    const size_t begin = at;
    at += token ? token->content.size() : 1;
    if (!token || token->readAsText ||
        (token->singleWord && touchesWord(text.substr(0, begin), text.substr(at))))
      continue;

    std::string_view before = text.substr(taken, std::max(begin, taken) - taken);
    while (token->stripLeft && !before.empty() && isWhiteSpace(lastCharacter(before).code))
      before.remove_suffix(lastCharacter(before).length);
    pieces.push_back({before, token->id});

    std::string_view after = text.substr(token->stripRight ? std::max(at, taken) : at);
    while (token->stripRight && !after.empty() && isWhiteSpace(firstCharacter(after).code))
      after.remove_prefix(firstCharacter(after).length);
    taken = text.size() - after.size();
  }
  pieces.push_back({text.substr(taken)});
  return pieces;
}

} // namespace llmc::tokenizer
