#include "runtime/state/PagePool.h"

#include <cassert>
#include <utility>

namespace llmc {

void PagePool::grow(PageList &pages, int64_t positions) {
  while (std::ssize(pages) < pagesFor(positions))
    pages.push_back(take());
}

void PagePool::share(PageList &pages, int64_t kept, std::span<const int32_t> others) {
  for (; std::ssize(pages) > kept; pages.pop_back())
    drop(pages.back());
  for (const int32_t page : others.subspan(kept)) {
    ++owners_[page];
    pages.push_back(page);
  }
}

void PagePool::replace(int32_t &page) { drop(std::exchange(page, take())); }

void PagePool::release(PageList &pages) {
  for (const int32_t page : pages)
    drop(page);
  pages.clear();
}

int32_t PagePool::take() {
  assert(available() > 0);
  if (released_.empty()) {
    owners_.push_back(1);
    return static_cast<int32_t>(everUsed());
  }
  const int32_t page = released_.top();
  released_.pop();
  owners_[page] = 1;
  return page;
}

void PagePool::drop(int32_t page) {
  assert(owners_[page] > 0);
  if (--owners_[page] == 0)
    released_.push(page);
}

} // namespace llmc
