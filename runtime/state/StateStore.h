// The state of one replica's sequences, of every kind, and of the prefixes that they leave behind.
#pragma once

#include "runtime/state/PagePool.h"

namespace llmc {

using PageList = std::vector<int32_t>;

struct PageCopy {
  int32_t group = 0, destination = 0, source = 0;
};

/// Equal tokens have equal state only under one adapter, and are shared only under one salt.
struct PrefixScope {
  int32_t adapter = 0;
  uint64_t salt = 0;
};

/// What one sequence holds of a store. Only the store changes it. Empty, it holds nothing.
struct SequenceState {
  static constexpr size_t kBefore = 0, kAfter = 1, kCommitted = 2;

  /// By state group. Paged and windowed: a page for each kPageSize positions, and 0 for one that
  /// the window has left. Per sequence: the page of the state before the last run, and then that at
  /// `length`, or 0 once that run is committed. If several runs are not, a third page has the state
  /// at `committed`.
  std::vector<PageList> pages;
  int64_t length = 0;    ///< The positions that it has once the queued steps have run.
  int64_t committed = 0; ///< Those of them that cannot be taken back.

  bool sharesPrefixes = false;
  PrefixTree::Node *prefix = nullptr; ///< Of its committed whole pages.
  /// The lengths from which other prompts are likely to start: where its own prefix ended, where it
  /// parted from an earlier prompt, and the end of its prompt. Windowed and per-sequence state, of
  /// which only some is kept, is kept for these.
  std::array<int64_t, 3> checkpoints{};
  /// Per-sequence state is also kept at the latest whole page, which is this one, for a next turn.
  PrefixTree::Node *latest = nullptr;
  int64_t runBegin = 0; ///< Where the positions that were reserved last begin.
};

/// The lengths of one request's sequences, which share their prompt.
struct Footprint {
  int64_t promptLength = 0, length = 0, sequences = 1;
};

/// A step reserves positions, which can be truncated until they are committed. Committed whole
/// pages become prefixes that any later sequence can match.
class StateStore {
public:
  /// `stepTokens` is the most that one step brings.
  StateStore(std::vector<StateGroup> groups, std::span<const PoolSize> sizes, int64_t stepTokens);
  StateStore(const StateStore &) = delete;
  StateStore &operator=(const StateStore &) = delete;

  size_t groups() const { return groups_.size(); }
  const PagePool &pool(size_t group) const { return pools_[group]; }
  /// The most pages of a group that such a request holds at once.
  int64_t demand(size_t group, const Footprint &request) const;

  /// Whether each group has that many, beyond those that `state` holds, and `spare` more.
  bool hasRoomFor(const Footprint &request, const SequenceState &state, int64_t spare) const;

  /// How many of `tokens` a new sequence would not have to compute.
  int64_t matchLength(PrefixScope scope, std::span<const int32_t> tokens) {
    return findPrefix(scope, tokens).length;
  }
  /// Starts an empty sequence from the longest prefix of `tokens` that the store still has. Only a
  /// sequence that starts so leaves prefixes of its own.
  void match(SequenceState &state, PrefixScope scope, std::span<const int32_t> tokens);

  /// Where a step that would take the sequence to `end` should stop, to leave a checkpoint.
  int64_t nextStop(const SequenceState &state, int64_t end) const;
  bool canReserve(const SequenceState &state, int64_t end) const;
  /// Makes room for a run up to `end`. `copies` must come before its step.
  void reserve(SequenceState &state, int64_t end, std::vector<PageCopy> &copies);
  /// Takes back the reserved positions from `length` on. State that is per sequence cannot be cut,
  /// so with any of that all that are not committed go, to be computed again.
  void truncate(SequenceState &state, int64_t length);
  /// The step that writes the reserved positions must be queued. They hold these `tokens`.
  void commit(SequenceState &state, std::span<const int32_t> tokens);

  /// Makes `copy` share all of `original`. The two agree on their first `sharedLength` tokens,
  /// whose pages are left as they are.
  void fork(const SequenceState &original, SequenceState &copy, int64_t sharedLength);
  /// Leaves it empty. What it had committed stays as prefixes.
  void release(SequenceState &state);
  /// Takes its prefixes out of the tree, as their values are bad. Lists the pages that only it
  /// holds.
  std::vector<PageList> discard(const SequenceState &state);

private:
  struct Prefix {
    std::vector<PrefixTree::Node *> nodes; ///< As far as paged state goes.
    int64_t length = 0;                    ///< As far as all state does.
  };

  Prefix findPrefix(PrefixScope scope, std::span<const int32_t> tokens);
  bool isPerSequence(size_t group) const { return groups_[group].kind == StateKind::PerSequence; }
  bool mustCopyLastPage(const SequenceState &state, size_t group) const;
  void dropPages(size_t group, PageList &pages, int64_t begin, int64_t end);
  void slideWindow(size_t group, SequenceState &state);
  void rememberPages(SequenceState &state, std::span<const int32_t> tokens);

  std::vector<StateGroup> groups_;
  int64_t stepTokens_;
  bool hasPerSequence_ = false;
  PrefixTree tree_;
  std::vector<PagePool> pools_;
};

} // namespace llmc
