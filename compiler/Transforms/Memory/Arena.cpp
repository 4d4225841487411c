#include "compiler/Transforms/Memory/Arena.h"

#include "compiler/Transforms/Memory/Occupancy.h"

#include <algorithm>

namespace llmc {

CommandOrder::CommandOrder(int64_t streams)
    : current_(streams, Clock(streams)), commands_(streams) {}

int64_t CommandOrder::work(int64_t stream) {
  const int64_t command = size();
  streams_.push_back(stream);
  clocks_.push_back(current_[stream]);
  commands_[stream].push_back(command);
  current_[stream][stream] = command + 1;
  return command;
}

int64_t CommandOrder::record(int64_t stream, int64_t event) {
  events_[event] = current_[stream];
  return work(stream);
}

int64_t CommandOrder::wait(int64_t stream, int64_t event) {
  const Clock &marked = events_[event];
  for (size_t other = 0; other < marked.size(); ++other)
    current_[stream][other] = std::max(current_[stream][other], marked[other]);
  return work(stream);
}

int64_t CommandOrder::firstAfter(const std::vector<int64_t> &commands, int64_t stream) const {
  const auto found = std::ranges::partition_point(commands_[stream], [&](int64_t later) {
    return !std::ranges::all_of(commands, [&](int64_t each) { return precedes(each, later); });
  });
  return found == commands_[stream].end() ? size() : *found;
}

namespace {

/// The uses that no other precedes, and those that precede no other. As a rule there is one of
/// each.
struct Lifetime {
  std::vector<int64_t> firsts, lasts;

  Lifetime(const CommandOrder &order, const std::vector<int64_t> &uses) {
    for (const int64_t use : uses) {
      const auto isEarlier = [&](int64_t other) { return order.precedes(other, use); };
      if (std::ranges::none_of(firsts, isEarlier))
        firsts.push_back(use);
      std::erase_if(lasts, isEarlier);
      lasts.push_back(use);
    }
  }
};

/// A placed buffer is in the way of a new one if its last use may not be over when the new one
/// starts, and its first use may come before the new one is dead. Among the buffers that start on
/// one given stream and end on another, each of those is a bound on a command's number. So each
/// pair of streams has a tree of intervals, and no buffers are compared in pairs.
class Arena {
public:
  explicit Arena(const CommandOrder &order) : order_(order) {}

  /// Ascending ranges that cover the bytes which a buffer with this lifetime cannot have.
  std::vector<Interval> takenDuring(const Lifetime &lifetime) const {
    std::vector<Interval> taken;
    for (const auto &[streams, occupancy] : byStreams_) {
      int64_t over = order_.size();
      for (const int64_t first : lifetime.firsts)
        over = std::min(over, order_.overAt(first, streams.second));
      occupancy.collect({over, order_.firstAfter(lifetime.lasts, streams.first)}, taken);
    }
    std::ranges::sort(taken);
    return taken;
  }

  void take(const Lifetime &lifetime, Interval bytes) {
    for (const int64_t first : lifetime.firsts)
      for (const int64_t last : lifetime.lasts)
        byStreams_.try_emplace({order_.streamOf(first), order_.streamOf(last)}, order_.size())
            .first->second.take({std::min(first, last), std::max(first, last) + 1}, bytes);
  }

private:
  const CommandOrder &order_;
  std::map<std::pair<int64_t, int64_t>, Occupancy> byStreams_; ///< Of the first and the last use.
};

} // namespace

ArenaPlan planArena(const CommandOrder &order, const std::vector<ArenaBuffer> &buffers) {
  std::multimap<int64_t, size_t, std::greater<>> bySize;
  for (size_t index = 0; index < buffers.size(); ++index)
    bySize.emplace(buffers[index].bytes, index);
  ArenaPlan plan{.offsets = std::vector<int64_t>(buffers.size())};
  Arena arena(order);
  for (const auto &[bytes, index] : bySize) {
    const Lifetime lifetime(order, buffers[index].uses);
    const std::vector<Interval> taken = arena.takenDuring(lifetime);
    int64_t &offset = plan.offsets[index];
    for (const Interval &range : taken)
      if (range.begin < offset + bytes)
        offset = std::max(offset, range.end);
    arena.take(lifetime, {offset, offset + bytes});
    plan.bytes = std::max(plan.bytes, offset + bytes);
    plan.rangesCompared += std::ssize(taken);
  }
  return plan;
}

} // namespace llmc
