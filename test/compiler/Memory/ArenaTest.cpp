#include "compiler/Transforms/Memory/Arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace llmc {
namespace {

/// A random program, with the commands that precede each one listed in full.
struct RandomProgram {
  static constexpr int kStreams = 3;

  CommandOrder order{kStreams};
  std::vector<std::set<int64_t>> before; ///< By command.
  std::vector<ArenaBuffer> buffers;

  explicit RandomProgram(unsigned seed) {
    std::mt19937 random(seed);
    std::vector<std::set<int64_t>> known(kStreams), events;
    for (int64_t command = 0; command < 60; ++command) {
      const auto stream = static_cast<int64_t>(random() % kStreams);
      const auto kind = random() % 3;
      if (kind == 0) {
        order.record(stream, std::ssize(events));
        events.push_back(known[stream]);
      } else if (kind == 1 && !events.empty()) {
        order.wait(stream, std::ssize(events) - 1);
        known[stream].insert(events.back().begin(), events.back().end());
      } else {
        order.work(stream);
      }
      before.push_back(known[stream]);
      known[stream].insert(command);
    }
    // In descending order of size, which is that in which they are placed.
    for (int64_t bytes = 25; bytes > 0; --bytes) {
      const auto first = static_cast<int64_t>(random() % 50);
      std::set<int64_t> uses = {first};
      for (auto more = random() % 3; more > 0; --more)
        uses.insert(first + static_cast<int64_t>(random() % 10));
      buffers.push_back({bytes, {uses.begin(), uses.end()}});
    }
  }

  bool endsBefore(const ArenaBuffer &one, const ArenaBuffer &other) const {
    return std::ranges::all_of(
        other.uses, [&](int64_t use) { return std::ranges::includes(before[use], one.uses); });
  }
  bool isChain(const ArenaBuffer &buffer) const {
    return std::ranges::adjacent_find(buffer.uses, [&](int64_t earlier, int64_t later) {
             return !before[later].contains(earlier);
           }) == buffer.uses.end();
  }
  /// Of buffer number `index` at `offset`, with those that are placed before it.
  bool clashes(const ArenaPlan &plan, size_t index, int64_t offset) const {
    const ArenaBuffer &next = buffers[index];
    for (size_t other = 0; other < index; ++other)
      if (offset < plan.offsets[other] + buffers[other].bytes &&
          plan.offsets[other] < offset + next.bytes && !endsBefore(next, buffers[other]) &&
          !endsBefore(buffers[other], next))
        return true;
    return false;
  }
};

TEST(Arena, SharesBytesOnlyBetweenBuffersWhoseUsesAreOrdered) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const RandomProgram program(seed);
    const ArenaPlan plan = planArena(program.order, program.buffers);
    for (size_t index = 0; index < plan.offsets.size(); ++index) {
      EXPECT_FALSE(program.clashes(plan, index, plan.offsets[index])) << "seed " << seed;
      EXPECT_LE(plan.offsets[index] + program.buffers[index].bytes, plan.bytes);
    }
  }
}

TEST(Arena, TakesTheLowestOffsetThatIsFree) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    RandomProgram program(seed);
    std::erase_if(program.buffers, [&](const auto &each) { return !program.isChain(each); });
    const ArenaPlan plan = planArena(program.order, program.buffers);
    for (size_t index = 0; index < plan.offsets.size(); ++index)
      for (int64_t offset = 0; offset < plan.offsets[index]; ++offset)
        EXPECT_TRUE(program.clashes(plan, index, offset)) << "seed " << seed;
  }
}

/// Each layer's gradient is reduced on a second stream, which the first awaits only at the end.
int64_t workForReductions(int64_t layers) {
  CommandOrder order(2);
  std::vector<ArenaBuffer> buffers;
  for (int64_t layer = 0; layer < layers; ++layer) {
    const int64_t matmul = order.work(0);
    order.record(0, layer);
    order.wait(1, layer);
    const int64_t reduction = order.work(1), accumulation = order.work(1);
    buffers.push_back({512, {matmul, reduction}});
    buffers.push_back({256, {reduction, accumulation}});
  }
  order.record(1, layers);
  order.wait(0, layers);
  return planArena(order, buffers).rangesCompared;
}

TEST(Arena, WorkGrowsAboutAsFastAsTheBuffersOnOtherStreams) {
  EXPECT_LT(workForReductions(2048), 2 * 8 * workForReductions(256));
}

} // namespace
} // namespace llmc
