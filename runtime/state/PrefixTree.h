// Finds the pages that hold a run of tokens.
#pragma once

#include "kernels/abi/Step.h"

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace llmc {

/// A node stands for one page's worth of tokens after those of its parent. Tokens are compared, not
/// hashed, so no prompt can be made to match another's state.
class PrefixTree {
public:
  struct Node {
    using Key = std::pair<Node *, std::array<int32_t, kPageSize>>; ///< Its parent and its tokens.

    Key key;
    std::vector<int32_t> pages; ///< By state group; 0 is none.
    int64_t uses = 0;
  };
  using Tokens = std::span<const int32_t, kPageSize>;

  explicit PrefixTree(size_t groups) : groups_(groups) {}

  // A null parent is the empty prefix.
  Node *find(Node *parent, Tokens tokens);
  /// Adds the child if it is new, and holds it.
  Node *holdChild(Node *parent, Tokens tokens);

  /// A node lasts while it is held, has a page or has a child. Both take null.
  static void hold(Node *node);
  void drop(Node *node);

  static void attach(Node &node, size_t group, int32_t page);
  void detach(Node &node, size_t group);

  int64_t size() const { return std::ssize(nodes_); }

private:
  static Node::Key keyOf(Node *parent, Tokens tokens);

  size_t groups_;
  std::map<Node::Key, Node> nodes_;
};

} // namespace llmc
