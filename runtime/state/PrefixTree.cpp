#include "runtime/state/PrefixTree.h"

#include <algorithm>
#include <cassert>

namespace llmc {

PrefixTree::Node::Key PrefixTree::keyOf(Node *parent, Tokens tokens) {
  Node::Key key{parent, {}};
  std::ranges::copy(tokens, key.second.begin());
  return key;
}

PrefixTree::Node *PrefixTree::find(Node *parent, Tokens tokens) {
  const auto found = nodes_.find(keyOf(parent, tokens));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node *PrefixTree::holdChild(Node *parent, Tokens tokens) {
  const auto [entry, isNew] = nodes_.try_emplace(keyOf(parent, tokens));
  if (isNew) {
    entry->second = {entry->first, std::vector<int32_t>(groups_)};
    hold(parent);
  }
  hold(&entry->second);
  return &entry->second;
}

void PrefixTree::hold(Node *node) {
  if (node)
    ++node->uses;
}

void PrefixTree::drop(Node *node) {
  while (node && --node->uses == 0) {
    const Node::Key key = node->key;
    nodes_.erase(key);
    node = key.first;
  }
}

void PrefixTree::attach(Node &node, size_t group, int32_t page) {
  assert(node.pages[group] == 0);
  node.pages[group] = page;
  hold(&node);
}

void PrefixTree::detach(Node &node, size_t group) {
  node.pages[group] = 0;
  drop(&node);
}

} // namespace llmc
