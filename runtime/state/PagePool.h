// Hands out the pages of one state group, and keeps those of known prefixes for as long as it can.
#pragma once

#include "runtime/artifact/State.h"
#include "runtime/state/PrefixTree.h"

#include <queue>

namespace llmc {

/// A page is in use while a sequence holds it. After that it is idle if the prefix tree has it, and
/// otherwise free. The device works in order, so a page may be dropped once its last use is queued.
class PagePool {
public:
  /// Borrows `tree`, in which this is group number `group`. Pages below `reserved` are nobody's.
  PagePool(PrefixTree &tree, size_t group, int32_t reserved, PoolSize size)
      : tree_(tree), group_(group), reserved_(reserved), size_(size), pages_(reserved) {}

  int64_t capacity() const { return size_.pages - reserved_; }
  /// The free and the idle.
  int64_t available() const { return capacity() - inUse_; }
  bool isShared(int32_t page) const { return pages_[page].holders > 1; }

  /// The lowest free page, so that a light load touches little of a large cache. Without one, the
  /// page that has been idle longest. Some page must be available.
  int32_t take();
  /// This and `drop` take 0 for no page.
  void hold(int32_t page);
  /// If that leaves it idle, it joins the end of the line for eviction, or else its head.
  void drop(int32_t page, bool goesFirst = false);

  /// Gives a page in use to `node`, unless either has another already.
  void remember(int32_t page, PrefixTree::Node &node);
  /// Takes it out of the tree, if it is there.
  void forget(int32_t page);

private:
  struct Page {
    int32_t holders = 0;
    int32_t older = 0, newer = 0; ///< The idle ones form a ring through page 0.
    PrefixTree::Node *node = nullptr;
  };

  void leaveRing(int32_t page);

  PrefixTree &tree_;
  size_t group_;
  int32_t reserved_;
  PoolSize size_;
  std::vector<Page> pages_; ///< Up to the highest ever used.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> free_;
  int64_t inUse_ = 0, idle_ = 0;
};

} // namespace llmc
