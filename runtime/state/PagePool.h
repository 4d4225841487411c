// Hands out the pages of the KV cache, and counts the sequences that share each.
#pragma once

#include "kernels/abi/DataType.h"
#include "kernels/abi/Step.h"

#include <queue>
#include <span>
#include <vector>

namespace llmc {

/// A sequence's pages, in the order of its positions.
using PageList = std::vector<int32_t>;

constexpr int64_t pagesFor(int64_t positions) { return ceilDiv(positions, kPageSize); }

/// The device works in order, so a page may be released as soon as its last use is queued.
class PagePool {
public:
  /// `pages` includes the padding page 0, which is never handed out.
  explicit PagePool(int64_t pages) : capacity_(pages - 1) {}

  int64_t capacity() const { return capacity_; }
  int64_t available() const { return capacity_ - everUsed() + std::ssize(released_); }
  bool isShared(int32_t page) const { return owners_[page] > 1; }

  /// Extends `pages` to hold `positions`. It takes the lowest free pages, so a light load touches
  /// little of a large cache. Enough must be available.
  void grow(PageList &pages, int64_t positions);
  /// Makes `pages` its own first `kept`, and then the rest of `others`, which it then owns too.
  void share(PageList &pages, int64_t kept, std::span<const int32_t> others);
  /// Swaps `page` for a fresh one, whose contents are the caller's to fill.
  void replace(int32_t &page);
  /// Leaves `pages` empty.
  void release(PageList &pages);

private:
  int64_t everUsed() const { return std::ssize(owners_) - 1; }
  int32_t take();
  void drop(int32_t page);

  int64_t capacity_;
  std::vector<int32_t> owners_{0}; ///< By page, up to the highest ever used.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> released_;
};

} // namespace llmc
