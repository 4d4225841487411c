#include "runtime/state/PagePool.h"

#include <cassert>
#include <utility>

namespace llmc {

int32_t PagePool::take() {
  assert(available() > 0);
  if (free_.empty() && idle_ > 0 && (std::ssize(pages_) == size_.pages || idle_ >= size_.mostIdle))
    forget(pages_[0].newer);
  auto page = static_cast<int32_t>(pages_.size());
  if (free_.empty()) {
    pages_.emplace_back();
  } else {
    page = free_.top();
    free_.pop();
  }
  pages_[page].holders = 1;
  ++inUse_;
  return page;
}

void PagePool::hold(int32_t page) {
  if (page == 0 || pages_[page].holders++ > 0)
    return;
  leaveRing(page);
  ++inUse_;
}

void PagePool::drop(int32_t page, bool goesFirst) {
  assert(page == 0 || pages_[page].holders > 0);
  if (page == 0 || --pages_[page].holders > 0)
    return;
  --inUse_;
  if (!pages_[page].node)
    return free_.push(page);
  const int32_t older = goesFirst ? 0 : pages_[0].older, newer = pages_[older].newer;
  pages_[page].older = older;
  pages_[page].newer = newer;
  pages_[older].newer = pages_[newer].older = page;
  ++idle_;
}

void PagePool::leaveRing(int32_t page) {
  assert(pages_[page].node);
  pages_[pages_[page].older].newer = pages_[page].newer;
  pages_[pages_[page].newer].older = pages_[page].older;
  --idle_;
}

void PagePool::remember(int32_t page, PrefixTree::Node &node) {
  if (pages_[page].node || node.pages[group_] != 0)
    return;
  pages_[page].node = &node;
  PrefixTree::attach(node, group_, page);
}

void PagePool::forget(int32_t page) {
  if (!pages_[page].node)
    return;
  if (pages_[page].holders == 0) {
    leaveRing(page);
    free_.push(page);
  }
  tree_.detach(*std::exchange(pages_[page].node, nullptr), group_);
}

} // namespace llmc
