#include "compiler/Passes.h"
#include "compiler/Transforms/Memory/Occupancy.h"
#include "kernels/abi/DataType.h"

#include "llvm/ADT/TypeSwitch.h"

#include <map>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_PLANMEMORY
#include "compiler/Passes.h.inc"

namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kAlways = std::numeric_limits<int64_t>::max();

/// For each stream, a number of its commands.
using Clock = SmallVector<int64_t, 2>;

struct Lifetime {
  exec::AllocOp alloc;
  int64_t bytes = 0, offset = 0;
  Clock doneBeforeEveryUse; ///< The commands that are over when any use starts.
  Clock lastUses;           ///< The commands that must be over for the buffer to be dead.

  Interval time; ///< The commands of stream 0 during which it may be in use.

  Interval range() const { return {offset, offset + bytes}; }
  bool isOnSideStream() const {
    return llvm::any_of(llvm::drop_begin(lastUses), [](int64_t count) { return count > 0; });
  }
  bool isDeadAt(const Clock &done) const {
    return std::ranges::equal(lastUses, done, std::less_equal());
  }
  bool endsBefore(const Lifetime &other) const { return isDeadAt(other.doneBeforeEveryUse); }
};

std::optional<int64_t> streamOf(Operation *op) {
  return TypeSwitch<Operation *, std::optional<int64_t>>(op)
      .Case<exec::DispatchOp, exec::CopyOp, exec::ClearOp, exec::RecordOp, exec::WaitOp>(
          [](auto command) { return command.getStream(); })
      .Default(std::nullopt);
}

/// Runs vector clocks over the program's streams and events.
std::vector<Lifetime> findLifetimes(exec::ProgramOp program) {
  int64_t streams = 1;
  for (Operation &op : *program.getBody())
    streams = std::max(streams, streamOf(&op).value_or(0) + 1);

  std::vector<Lifetime> lifetimes;
  DenseMap<Value, size_t> indices;
  SmallVector<Clock> done(streams, Clock(streams));
  DenseMap<uint64_t, Clock> events;
  std::vector<Clock> mainClocks; // At each command of stream 0.
  for (Operation &op : *program.getBody()) {
    if (auto alloc = dyn_cast<exec::AllocOp>(op)) {
      indices[alloc] = lifetimes.size();
      const int64_t bytes = program.maxRows(alloc.getRows()) * alloc.getRowBytes();
      lifetimes.push_back(
          {alloc, roundUp(bytes, kAlignment), 0, Clock(streams, kAlways), Clock(streams)});
    }
    const std::optional<int64_t> stream = streamOf(&op);
    if (!stream)
      continue;
    Clock &clock = done[*stream];
    if (auto record = dyn_cast<exec::RecordOp>(op))
      events[record.getEvent()] = clock;
    if (auto wait = dyn_cast<exec::WaitOp>(op))
      for (auto [own, marked] : llvm::zip(clock, events[wait.getEvent()]))
        own = std::max(own, marked);
    for (const Value buffer : op.getOperands()) {
      if (!indices.contains(buffer))
        continue;
      Lifetime &lifetime = lifetimes[indices[buffer]];
      lifetime.lastUses[*stream] = clock[*stream] + 1;
      for (auto [least, now] : llvm::zip(lifetime.doneBeforeEveryUse, clock))
        least = std::min(least, now);
    }
    if (*stream == 0)
      mainClocks.push_back(clock);
    ++clock[*stream];
  }
  for (Lifetime &lifetime : lifetimes) {
    const auto dead = std::ranges::partition_point(
        mainClocks, [&](const Clock &clock) { return !lifetime.isDeadAt(clock); });
    lifetime.time = {lifetime.doneBeforeEveryUse.front(), dead - mainClocks.begin()};
  }
  return lifetimes;
}

/// The buffers that are placed so far. Those of stream 0 alone clash just if their times overlap,
/// and so does one of them with any other. Only the few that other streams use are compared in
/// pairs.
class Arena {
public:
  explicit Arena(int64_t times) : main_(times), side_(times) {}

  /// At the lowest offset that is free. Returns its end.
  int64_t add(Lifetime &next) {
    taken_.clear();
    main_.collect(next.time, taken_);
    if (next.isOnSideStream()) {
      for (const Lifetime *other : sideBuffers_)
        if (!next.endsBefore(*other) && !other->endsBefore(next))
          taken_.push_back(other->range());
    } else {
      side_.collect(next.time, taken_);
    }
    std::ranges::sort(taken_);
    for (const Interval &range : taken_)
      if (range.begin < next.offset + next.bytes)
        next.offset = std::max(next.offset, range.end);

    (next.isOnSideStream() ? side_ : main_).take(next.time, next.range());
    if (next.isOnSideStream())
      sideBuffers_.push_back(&next);
    return next.range().end;
  }

private:
  Occupancy main_, side_;
  std::vector<const Lifetime *> sideBuffers_;
  std::vector<Interval> taken_;
};

/// Largest first. Returns the arena's size.
int64_t place(std::vector<Lifetime> lifetimes, bool host) {
  std::erase_if(lifetimes, [&](Lifetime &each) { return each.alloc.getHost() != host; });
  std::multimap<int64_t, Lifetime *, std::greater<>> bySize;
  int64_t times = 1;
  for (Lifetime &lifetime : lifetimes) {
    bySize.emplace(lifetime.bytes, &lifetime);
    times = std::max(times, lifetime.time.end);
  }
  Arena arena(times);
  int64_t arenaBytes = 0;
  for (Lifetime &next : llvm::make_pointee_range(llvm::make_second_range(bySize))) {
    arenaBytes = std::max(arenaBytes, arena.add(next));
    next.alloc.setOffset(next.offset);
  }
  return arenaBytes;
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    for (auto program : getOperation().getOps<exec::ProgramOp>()) {
      if (program.getTokenBuckets().value_or(ArrayRef<int64_t>()).empty() ||
          program.getSequenceBuckets().value_or(ArrayRef<int64_t>()).empty()) {
        program.emitOpError() << "has no buckets; run -exec-assign-buckets first";
        return signalPassFailure();
      }
      const std::vector<Lifetime> lifetimes = findLifetimes(program);
      program.setArenaBytes(place(lifetimes, /*host=*/false));
      program.setHostArenaBytes(place(lifetimes, /*host=*/true));
    }
  }
};

} // namespace
} // namespace llmc
