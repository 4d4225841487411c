#include "runtime/state/StateStore.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace llmc {
namespace {

constexpr size_t kBefore = SequenceState::kBefore, kAfter = SequenceState::kAfter,
                 kCommitted = SequenceState::kCommitted;

/// A scope's prefixes hang from a node of their own, which has no pages.
std::array<int32_t, kPageSize> rootOf(PrefixScope scope) {
  return {scope.adapter, static_cast<int32_t>(scope.salt), static_cast<int32_t>(scope.salt >> 32)};
}

PrefixTree::Tokens pageOfTokens(std::span<const int32_t> tokens, int64_t page) {
  return tokens.subspan(page * kPageSize).first<kPageSize>();
}

} // namespace

StateStore::StateStore(std::vector<StateGroup> groups, std::span<const PoolSize> sizes,
                       int64_t stepTokens)
    : groups_(std::move(groups)), stepTokens_(stepTokens), tree_(groups_.size()) {
  pools_.reserve(groups_.size());
  for (size_t group = 0; group < groups_.size(); ++group) {
    pools_.emplace_back(tree_, group, groups_[group].reservedPages(), sizes[group]);
    hasPerSequence_ |= isPerSequence(group);
  }
}

int64_t StateStore::demand(size_t group, const Footprint &request) const {
  // Pages that hold only the prompt are never copied.
  const int64_t common = request.promptLength / kPageSize;
  const int64_t whole = request.length <= request.promptLength
                            ? pagesFor(request.length)
                            : common + request.sequences * (pagesFor(request.length) - common);
  const int64_t bound = groups_[group].mostPagesInUse(request.sequences, stepTokens_);
  if (groups_[group].kind == StateKind::Paged)
    return whole;
  return isPerSequence(group) ? bound : std::min(whole, bound);
}

bool StateStore::hasRoomFor(const Footprint &request, const SequenceState &state,
                            int64_t spare) const {
  for (size_t group = 0; group < groups(); ++group) {
    const int64_t held =
        state.pages.empty() ? 0 : std::ranges::count_if(state.pages[group], std::identity());
    if (pools_[group].available() + held < demand(group, request) + spare)
      return false;
  }
  return true;
}

StateStore::Prefix StateStore::findPrefix(PrefixScope scope, std::span<const int32_t> tokens) {
  Prefix prefix;
  std::vector<int64_t> gapEnds(groups()); // By group, one past the last page that it lacks.
  PrefixTree::Node *node = tree_.find(nullptr, rootOf(scope));
  for (int64_t pages = 1; node && pages * kPageSize <= std::ssize(tokens); ++pages) {
    node = tree_.find(node, pageOfTokens(tokens, pages - 1));
    if (!node)
      break;
    bool isWhole = true;
    for (size_t group = 0; group < groups(); ++group) {
      if (node->pages[group] == 0 && groups_[group].kind == StateKind::Paged)
        return prefix;
      gapEnds[group] = node->pages[group] == 0 ? pages : gapEnds[group];
      isWhole &=
          gapEnds[group] <=
          (isPerSequence(group) ? pages - 1 : groups_[group].firstLivePage(pages * kPageSize));
    }
    prefix.nodes.push_back(node);
    prefix.length = isWhole ? pages * kPageSize : prefix.length;
  }
  return prefix;
}

void StateStore::match(SequenceState &state, PrefixScope scope, std::span<const int32_t> tokens) {
  assert(state.pages.empty());
  const Prefix prefix = findPrefix(scope, tokens);
  const int64_t pages = prefix.length / kPageSize;
  state = {.pages = std::vector<PageList>(groups()),
           .length = prefix.length,
           .committed = prefix.length,
           .sharesPrefixes = true,
           .prefix = pages > 0 ? prefix.nodes[pages - 1] : tree_.holdChild(nullptr, rootOf(scope))};
  if (pages > 0)
    PrefixTree::hold(state.prefix);
  state.checkpoints = {prefix.length, std::ssize(prefix.nodes) * kPageSize,
                       std::ssize(tokens) / kPageSize * kPageSize};
  for (size_t group = 0; group < groups(); ++group) {
    PageList &own = state.pages[group];
    if (isPerSequence(group)) {
      own = {state.prefix->pages[group], 0};
    } else {
      own.resize(pages);
      for (int64_t page = groups_[group].firstLivePage(prefix.length); page < pages; ++page)
        own[page] = prefix.nodes[page]->pages[group];
    }
    for (const int32_t page : own)
      pools_[group].hold(page);
  }
}

int64_t StateStore::nextStop(const SequenceState &state, int64_t end) const {
  for (const int64_t checkpoint : state.checkpoints)
    if (hasPerSequence_ && checkpoint > state.length)
      end = std::min(end, checkpoint);
  return end;
}

bool StateStore::mustCopyLastPage(const SequenceState &state, size_t group) const {
  return state.length % kPageSize != 0 && pools_[group].isShared(state.pages[group].back());
}

bool StateStore::canReserve(const SequenceState &state, int64_t end) const {
  const int64_t newPages = pagesFor(end) - pagesFor(state.length);
  for (size_t group = 0; group < groups(); ++group) {
    const int64_t needed = isPerSequence(group) ? 1 : newPages + mustCopyLastPage(state, group);
    if (pools_[group].available() < needed)
      return false;
  }
  return true;
}

void StateStore::reserve(SequenceState &state, int64_t end, std::vector<PageCopy> &copies) {
  assert(end > state.length);
  state.pages.resize(groups());
  for (size_t group = 0; group < groups(); ++group) {
    PageList &pages = state.pages[group];
    PagePool &pool = pools_[group];
    if (isPerSequence(group)) {
      if (state.committed == state.length)
        pages.resize(2);
      else if (const int32_t before = std::exchange(pages[kBefore], pages[kAfter]);
               pages.size() > kCommitted)
        pool.drop(before);
      else
        pages.push_back(before);
      pages[kAfter] = pool.take();
      continue;
    }
    if (mustCopyLastPage(state, group)) {
      const int32_t original = std::exchange(pages.back(), pool.take());
      copies.push_back({static_cast<int32_t>(group), pages.back(), original});
      pool.drop(original);
    }
    while (std::ssize(pages) < pagesFor(end))
      pages.push_back(pool.take());
  }
  state.runBegin = std::exchange(state.length, end);
}

/// The last goes first, so that a prefix loses its end before its start.
void StateStore::dropPages(size_t group, PageList &pages, int64_t begin, int64_t end) {
  for (int64_t index = std::min(end, std::ssize(pages)); index-- > begin;)
    pools_[group].drop(std::exchange(pages[index], 0));
}

void StateStore::truncate(SequenceState &state, int64_t length) {
  if (length >= state.length)
    return;
  assert(length >= state.committed);
  state.length = hasPerSequence_ ? state.committed : length;
  for (size_t group = 0; group < groups(); ++group) {
    PageList &pages = state.pages[group];
    if (isPerSequence(group) && pages.size() > kCommitted)
      std::swap(pages[kBefore], pages[kCommitted]);
    dropPages(group, pages, isPerSequence(group) ? int64_t{kAfter} : pagesFor(state.length),
              std::ssize(pages));
    pages.resize(isPerSequence(group) ? 2 : pagesFor(state.length));
  }
}

void StateStore::rememberPages(SequenceState &state, std::span<const int32_t> tokens) {
  for (int64_t page = state.committed / kPageSize; page < state.length / kPageSize; ++page) {
    tree_.drop(
        std::exchange(state.prefix, tree_.holdChild(state.prefix, pageOfTokens(tokens, page))));
    for (size_t group = 0; group < groups(); ++group)
      if (!isPerSequence(group))
        pools_[group].remember(state.pages[group][page], *state.prefix);
  }
  if (!hasPerSequence_ || state.length % kPageSize != 0)
    return;

  // A long answer would otherwise push out every other checkpoint with its own.
  bool isPassing = std::ranges::count(state.checkpoints, state.length) == 0;
  for (size_t group = 0; group < groups(); ++group) {
    if (!isPerSequence(group))
      continue;
    if (state.latest)
      pools_[group].forget(state.latest->pages[group]);
    isPassing &= state.prefix->pages[group] == 0;
    pools_[group].remember(state.pages[group][kAfter], *state.prefix);
  }
  state.latest = isPassing ? state.prefix : nullptr;
}

/// A long answer would otherwise push the window of its own prompt out of the pool.
void StateStore::slideWindow(size_t group, SequenceState &state) {
  const StateGroup &window = groups_[group];
  for (int64_t page = window.firstLivePage(state.committed);
       page < window.firstLivePage(state.length); ++page) {
    const bool servesCheckpoint = std::ranges::any_of(state.checkpoints, [&](int64_t length) {
      return page >= window.firstLivePage(length) && page < length / kPageSize;
    });
    pools_[group].drop(std::exchange(state.pages[group][page], 0), /*goesFirst=*/!servesCheckpoint);
  }
}

void StateStore::commit(SequenceState &state, std::span<const int32_t> tokens) {
  if (state.committed == state.length)
    return;
  if (state.sharesPrefixes)
    rememberPages(state, tokens);
  for (size_t group = 0; group < groups(); ++group) {
    PageList &pages = state.pages[group];
    if (isPerSequence(group)) {
      std::swap(pages[kBefore], pages[kAfter]);
      dropPages(group, pages, kAfter, std::ssize(pages));
      pages.resize(2);
    } else {
      slideWindow(group, state);
    }
  }
  state.committed = state.length;
}

void StateStore::fork(const SequenceState &original, SequenceState &copy, int64_t sharedLength) {
  std::vector<PageList> lists = std::move(copy.pages);
  lists.resize(groups());
  for (size_t group = 0; group < groups(); ++group) {
    const PageList &source = original.pages[group];
    PageList &pages = lists[group];
    const bool isPaged = groups_[group].kind == StateKind::Paged;
    const int64_t kept = isPaged ? std::min(sharedLength, copy.length) / kPageSize : 0;
    dropPages(group, pages, std::max(kept, groups_[group].firstLivePage(copy.committed)),
              std::ssize(pages));
    pages.resize(source.size());
    for (int64_t index = std::max(kept, groups_[group].firstLivePage(original.committed));
         index < std::ssize(source); ++index)
      pools_[group].hold(pages[index] = source[index]);
  }
  PrefixTree::hold(original.prefix);
  tree_.drop(copy.prefix);
  copy = {std::move(lists), original.length,      original.committed, original.sharesPrefixes,
          original.prefix,  original.checkpoints, original.latest};
}

void StateStore::release(SequenceState &state) {
  for (size_t group = 0; group < state.pages.size(); ++group)
    dropPages(group, state.pages[group], 0, std::ssize(state.pages[group]));
  tree_.drop(state.prefix);
  state = {};
}

std::vector<PageList> StateStore::discard(const SequenceState &state) {
  std::vector<PageList> own(state.pages.size());
  for (size_t group = 0; group < own.size(); ++group) {
    for (const PrefixTree::Node *node = state.prefix; node; node = node->key.first)
      pools_[group].forget(node->pages[group]);
    for (const int32_t page : state.pages[group])
      if (page != 0 && !pools_[group].isShared(page))
        own[group].push_back(page);
  }
  return own;
}

} // namespace llmc
