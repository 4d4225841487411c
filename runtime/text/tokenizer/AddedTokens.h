// Finds the tokens that are matched literally, before any word is merged.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace llmc::tokenizer {

struct AddedToken {
  int32_t id = 0;
  std::string content;
  bool singleWord = false; ///< Not matched inside a word.
  bool stripLeft = false;  ///< Swallows the white space before it.
  bool stripRight = false;
  bool normalized = false; ///< Found in the normalized text, by its normalized content.
  bool special = false;    ///< Left out when decoding.
  bool readAsText = false; ///< Where it is found, the text is encoded like any other.
};

class AddedTokenMatcher {
public:
  /// Plain text, which may be empty, and the added token that ends it.
  struct Piece {
    std::string_view text;
    std::optional<int32_t> id; ///< None in the last piece.
  };

  /// `token.content` is not empty.
  void add(const AddedToken &token);

  /// Takes the leftmost match, and the longest of those that start there.
  std::vector<Piece> split(std::string_view text) const;

private:
  const AddedToken *longestPrefix(std::string_view text) const;

  // A trie over bytes, whose root is node 0.
  std::unordered_map<uint64_t, uint32_t> children_; ///< By node << 8 | byte.
  std::unordered_map<uint32_t, AddedToken> tokens_; ///< By the node at which they end.
  std::bitset<256> firstBytes_;
};

} // namespace llmc::tokenizer
