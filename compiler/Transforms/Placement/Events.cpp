#include "compiler/Transforms/Placement/Streams.h"

#include <map>

namespace llmc::placement {
namespace {

/// For each stream, one past the number of a step on it, or 0.
using Clock = std::array<size_t, kStreamCount>;

void advance(Clock &clock, const Clock &other) {
  for (int stream = 0; stream < kStreamCount; ++stream)
    clock[stream] = std::max(clock[stream], other[stream]);
}

/// The latest steps to touch each byte of one memory.
class History {
public:
  /// Raises `needed` to the steps that must be over before the operand is touched.
  void addHazards(const Operand &operand, Clock &needed) {
    for (const auto &[offset, uses] : runsOf(operand))
      advance(needed, operand.written ? uses.all : uses.writes);
  }

  void enter(const Operand &operand, int32_t stream, size_t time) {
    for (auto &[offset, uses] : runsOf(operand)) {
      uses.all[stream] = time;
      if (operand.written)
        uses.writes[stream] = time;
    }
  }

private:
  struct Uses {
    Clock writes = {}, all = {};
  };
  using Runs = std::map<int64_t, Uses>; ///< Each reaches to the next one's offset.
  struct Span {
    Runs::iterator first, last;
    Runs::iterator begin() const { return first; }
    Runs::iterator end() const { return last; }
  };

  Span runsOf(const Operand &operand) {
    const auto cutAt = [&](int64_t offset) {
      return runs_.emplace(offset, std::prev(runs_.upper_bound(offset))->second).first;
    };
    return {cutAt(operand.offset), cutAt(operand.offset + operand.bytes)};
  }

  Runs runs_ = {{0, Uses()}};
};

/// For each step, the steps on other streams that it must wait for, and that no wait before covers.
std::vector<std::vector<size_t>> findWaits(const std::vector<Step> &steps) {
  History pool, store;
  const auto historyOf = [&](const Operand &operand) -> History & {
    return operand.stay == Operand::kInStore ? store : pool;
  };
  std::array<Clock, kStreamCount> known = {};
  std::vector<Clock> overAfter;
  std::vector<std::vector<size_t>> waits(steps.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step &step = steps[index];
    Clock needed = {};
    for (const Operand &operand : step.operands)
      historyOf(operand).addHazards(operand, needed);
    for (const Operand &operand : step.operands)
      historyOf(operand).enter(operand, step.stream, index + 1);

    // The latest first, since waiting for it often covers the others.
    std::ranges::sort(needed, std::greater());
    Clock &clock = known[step.stream];
    for (const size_t time : needed)
      if (time > 0 && time > clock[steps[time - 1].stream]) {
        waits[index].push_back(time - 1);
        advance(clock, overAfter[time - 1]);
      }
    clock[step.stream] = index + 1;
    overAfter.push_back(clock);
  }
  return waits;
}

} // namespace

void addEvents(Streams &streams) {
  std::vector<Step> steps = std::exchange(streams.steps, {});
  const std::vector<std::vector<size_t>> waits = findWaits(steps);
  std::map<size_t, int32_t> events; // By the step that each follows.
  for (const std::vector<size_t> &awaited : waits)
    for (const size_t step : awaited)
      events[step] = 0;

  int32_t count = 0;
  for (size_t index = 0; index < steps.size(); ++index) {
    const int32_t stream = steps[index].stream;
    for (const size_t awaited : waits[index])
      streams.steps.push_back({Step::Kind::Wait, stream, When::Always, events[awaited]});
    streams.steps.push_back(std::move(steps[index]));
    if (events.contains(index))
      streams.steps.push_back({Step::Kind::Record, stream, When::Always, events[index] = count++});
  }
}

} // namespace llmc::placement
