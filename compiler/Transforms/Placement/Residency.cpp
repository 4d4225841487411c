#include "compiler/Transforms/Placement/Residency.h"

#include <map>

namespace llmc::placement {
namespace {

constexpr int32_t kNone = -1;
constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

/// A run of the pool's chunks. Times are numbers of tasks.
struct Segment {
  int64_t end = 0;
  int32_t block = kNone;
  int64_t lastUse = -1; ///< Kept after the block has gone, as the bytes are busy until then.
};

struct BlockState {
  std::vector<int64_t> usesToCome; ///< The nearest last.
  int32_t stay = kNone;
  std::optional<int64_t> lastWrite; ///< That the store has not got yet.
  bool hasArrived = false;
};

class Planner {
public:
  Planner(const std::vector<Block> &blocks, std::vector<Task> tasks, const Plan &plan)
      : blocks_(blocks), tasks_(std::move(tasks)), plan_(plan), states_(blocks.size()),
        before_(tasks_.size()), after_(tasks_.size()) {
    segments_[plan.firstChunkOffset] = {plan.poolBytes};
    for (int64_t time = std::ssize(tasks_) - 1; time >= 0; --time)
      for (const int32_t block : blocksOf(tasks_[time]))
        states_[block].usesToCome.push_back(time);
    for (int32_t block = 0; block < std::ssize(blocks); ++block)
      if (const std::optional<int64_t> offset = blocks[block].keptAt)
        beginStay(block, *offset);
  }

  Streams run() && {
    for (now_ = 0; now_ < std::ssize(tasks_); ++now_) {
      const std::vector<int32_t> needed = blocksOf(tasks_[now_]);
      bringIn(needed);
      for (const int32_t block : needed) {
        states_[block].usesToCome.pop_back();
        if (!blocks_[block].keptAt)
          segments_.at(offsetOf(block)).lastUse = now_;
      }
      bindOperands(tasks_[now_]);
    }
    for (int32_t block = 0; block < std::ssize(blocks_); ++block)
      writeBack(block);
    for (size_t time = 0; time < tasks_.size(); ++time) {
      std::ranges::move(before_[time], std::back_inserter(streams_.steps));
      streams_.steps.push_back(std::move(tasks_[time]));
      std::ranges::move(after_[time], std::back_inserter(streams_.steps));
    }
    return std::move(streams_);
  }

private:
  using Ranges = std::vector<std::pair<int64_t, int64_t>>; ///< Starts and ends.

  int64_t roomOf(int32_t block) const { return roundUp(blocks_[block].bytes, plan_.chunkBytes); }
  int64_t offsetOf(int32_t block) const { return streams_.stays[states_[block].stay].offset; }

  /// Each once, and the largest first, as those are the hardest to find room for.
  std::vector<int32_t> blocksOf(const Task &task) const {
    std::vector<int32_t> blocks;
    for (const Operand &operand : task.operands)
      if (operand.stay >= 0 && std::ranges::count(blocks, operand.stay) == 0)
        blocks.push_back(operand.stay);
    std::ranges::sort(blocks, {}, [&](int32_t block) { return std::pair(-roomOf(block), block); });
    return blocks;
  }

  void bringIn(std::vector<int32_t> needed) {
    std::erase_if(needed, [&](int32_t block) { return blocks_[block].keptAt.has_value(); });
    Ranges claimed;
    std::vector<int32_t> absent;
    for (const int32_t block : needed)
      if (states_[block].stay == kNone)
        absent.push_back(block);
      else
        claimed.emplace_back(offsetOf(block), offsetOf(block) + roomOf(block));
    if (absent.empty())
      return;

    const size_t present = claimed.size();
    for (const int32_t block : absent) {
      const std::optional<int64_t> offset = findRoom(roomOf(block), claimed);
      if (!offset)
        return bringInSideBySide(needed);
      claimed.emplace_back(*offset, *offset + roomOf(block));
    }
    for (size_t index = 0; index < absent.size(); ++index)
      load(absent[index], claimed[present + index].first);
  }

  /// For when the blocks that are there already split the pool into gaps that are too small.
  void bringInSideBySide(const std::vector<int32_t> &needed) {
    int64_t bytes = 0;
    for (const int32_t block : needed) {
      bytes += roomOf(block);
      if (states_[block].stay != kNone)
        evict(segments_.at(offsetOf(block)));
    }
    int64_t offset = findRoom(bytes, {}).value();
    for (const int32_t block : needed)
      load(block, std::exchange(offset, offset + roomOf(block)));
  }

  /// The time from which uses count as recent: those of the latest half of the pool's bytes.
  int64_t startOfRecentUses() const {
    std::map<int64_t, int64_t, std::greater<>> bytesByTime;
    for (const auto &[offset, segment] : segments_)
      bytesByTime[segment.lastUse] += segment.end - offset;
    int64_t left = (plan_.poolBytes - plan_.firstChunkOffset) / 2;
    for (const auto &[time, bytes] : bytesByTime) {
      left -= bytes;
      if (left <= 0)
        return time;
    }
    return 0;
  }

  /// Evicts by farthest next use. Recently used bytes are spared where possible: a load into them
  /// could not start until the work just before this task is over, and so would not be hidden.
  std::optional<int64_t> findRoom(int64_t bytes, const Ranges &claimed) const {
    std::vector<int64_t> starts;
    starts.reserve(segments_.size() + claimed.size());
    for (const auto &[offset, segment] : segments_)
      starts.push_back(std::min(offset, plan_.poolBytes - bytes));
    for (const auto &[begin, end] : claimed)
      starts.push_back(std::min(end, plan_.poolBytes - bytes));

    const int64_t recent = startOfRecentUses();
    std::optional<std::array<int64_t, 4>> best;
    for (const int64_t start : starts) {
      if (std::ranges::any_of(claimed, [&](const auto &range) {
            return range.first < start + bytes && start < range.second;
          }))
        continue;
      int64_t lastUse = -1, nextUse = kNever;
      for (auto at = std::prev(segments_.upper_bound(start));
           at != segments_.end() && at->first < start + bytes; ++at) {
        const Segment &segment = at->second;
        lastUse = std::max(lastUse, segment.lastUse);
        if (segment.block != kNone && !states_[segment.block].usesToCome.empty())
          nextUse = std::min(nextUse, states_[segment.block].usesToCome.back());
      }
      const std::array rank = {std::max(lastUse, recent - 1), -nextUse, lastUse, start};
      best = std::min(best.value_or(rank), rank);
    }
    return best ? std::optional(best->back()) : std::nullopt;
  }

  void evict(Segment &segment) {
    if (const int32_t block = std::exchange(segment.block, kNone); block != kNone) {
      writeBack(block);
      states_[block].stay = kNone;
    }
  }

  /// It goes right after the last write, so that the room is free long before it is needed.
  void writeBack(int32_t block) {
    if (const std::optional<int64_t> time = std::exchange(states_[block].lastWrite, std::nullopt))
      after_[*time].push_back({.kind = Step::Kind::Copy,
                               .stream = kWriteBackStream,
                               .when = tasks_[*time].when,
                               .operands = {inPool(block, false), inStore(block, true)}});
  }

  void load(int32_t block, int64_t offset) {
    const int64_t end = offset + roomOf(block);
    for (auto at = std::prev(segments_.upper_bound(offset));
         at != segments_.end() && at->first < end;) {
      Segment &segment = at->second;
      evict(segment);
      if (segment.end > end)
        segments_[end] = segment;
      segment.end = offset;
      at = at->first < offset ? std::next(at) : segments_.erase(at);
    }
    segments_[offset] = {end, block, now_};
    beginStay(block, offset);

    const bool isZero =
        !std::exchange(states_[block].hasArrived, true) && blocks_[block].startsAtZero;
    before_[now_].push_back({.kind = Step::Kind::Copy,
                             .stream = kLoadStream,
                             .when = isZero ? When::LaterPass : blocks_[block].when,
                             .operands = {inStore(block, false), inPool(block, true)}});
    if (isZero)
      before_[now_].push_back(
          {.kind = Step::Kind::Clear, .when = When::FirstPass, .operands = {inPool(block, true)}});
  }

  void beginStay(int32_t block, int64_t offset) {
    states_[block].stay = static_cast<int32_t>(streams_.stays.size());
    streams_.stays.push_back({offset, blocks_[block].bytes});
  }

  Operand inPool(int32_t block, bool written) const {
    return {states_[block].stay, offsetOf(block), blocks_[block].bytes, written};
  }
  Operand inStore(int32_t block, bool written) const {
    return {Operand::kInStore, blocks_[block].storeOffset, blocks_[block].bytes, written};
  }

  void bindOperands(Task &task) {
    for (Operand &operand : task.operands) {
      const int32_t block = operand.stay;
      if (block < 0)
        continue;
      if (operand.written && blocks_[block].writesBack)
        states_[block].lastWrite = now_;
      operand.offset += offsetOf(block);
      operand.stay = states_[block].stay;
    }
  }

  const std::vector<Block> &blocks_;
  std::vector<Task> tasks_;
  const Plan &plan_;
  std::vector<BlockState> states_;
  std::vector<std::vector<Step>> before_, after_; ///< By task.
  std::map<int64_t, Segment> segments_;           ///< By offset. They cover the pool's chunks.
  Streams streams_;
  int64_t now_ = 0;
};

} // namespace

Streams placeBlocks(const std::vector<Block> &blocks, std::vector<Task> tasks, const Plan &plan) {
  return Planner(blocks, std::move(tasks), plan).run();
}

} // namespace llmc::placement
