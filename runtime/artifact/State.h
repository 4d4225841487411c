// What a sequence keeps on the device from one step to the next.
#pragma once

#include "kernels/abi/DataType.h"
#include "kernels/abi/Step.h"

#include <algorithm>

namespace llmc {

enum class StateKind : uint8_t {
  Paged,    ///< A page for each kPageSize positions, all of which later tokens read: a KV cache.
  Windowed, ///< The same, but a token reads only the last `window` positions, its own included.
  /// One page, whatever the length. A step reads the sequence's page and writes a new one, so a
  /// page never changes and can be shared as it is.
  PerSequence,
};

constexpr std::string_view nameOf(StateKind kind) {
  constexpr std::string_view kNames[] = {"paged", "windowed", "per_sequence"};
  return kNames[static_cast<int>(kind)];
}

constexpr int64_t pagesFor(int64_t positions) { return ceilDiv(positions, kPageSize); }

/// States with one numbering of pages, so that a sequence takes page N in all of them at once.
struct StateGroup {
  StateKind kind = StateKind::Paged;
  int64_t window = 0; ///< 0 unless windowed.

  /// The first pages, which belong to no sequence. Padding writes to the last of them. Of state
  /// that is per sequence, page 0 stays zero and is what a sequence starts from.
  int32_t reservedPages() const { return kind == StateKind::PerSequence ? 2 : 1; }

  /// The first of its pages that a sequence still reads after `length` positions.
  int64_t firstLivePage(int64_t length) const {
    return window > 0 ? std::max<int64_t>(length + 1 - window, 0) / kPageSize : 0;
  }

  /// The most pages that `sequences` hold in a step of `tokens`, however long they are.
  /// Not for paged state, which has no such bound.
  int64_t mostPagesInUse(int64_t sequences, int64_t tokens) const {
    // A window may start and end inside a page.
    return kind == StateKind::PerSequence ? 2 * sequences
                                          : sequences * (pagesFor(window) + 2) + pagesFor(tokens);
  }

  bool operator==(const StateGroup &) const = default;
};

/// One array of pages, such as a layer's keys.
struct StateBuffer {
  int32_t group = 0; ///< Into Artifact::stateGroups.
  DataType type = DataType::F32;
  int64_t pageBytes = 0;

  bool operator==(const StateBuffer &) const = default;
};

/// The pages that one state group has on every rank.
struct PoolSize {
  int64_t pages = 0; ///< With its reserved ones.
  /// Once this many pages are idle, the pool reuses the oldest of them and touches no new memory.
  int64_t mostIdle = INT64_MAX;
};

} // namespace llmc
