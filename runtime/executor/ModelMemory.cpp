#include "runtime/executor/ModelMemory.h"

#include "kernels/abi/Step.h"
#include "runtime/base/Quantities.h"

#include <sys/mman.h>

namespace llmc {
namespace {

/// Counts a prepared step for each bucket of tokens, and each of the passes that are under way.
int64_t overheadOf(const Artifact &artifact, Use use, int64_t passes, const Device &device) {
  int64_t launches = 0;
  for (const Program &program : artifact.programs) {
    if (useOf(program.phase) != use)
      continue;
    for (const Command &command : program.commands)
      launches += std::ssize(program.tokenBuckets) *
                  (command.runsRoutine()
                       ? std::ssize(artifact.routines[command.routine].variants.back().launches)
                       : 1);
  }
  return device.overheadBytes(passes * launches);
}

bool isSharedOut(const Weight &weight) { return weight.pieces.front().ownerAxes != 0; }

/// The most pages, from `least` to `most`, whose cache takes no more than `bytes`.
int64_t pagesWithin(const MemoryPlan &plan, int64_t bytes, int64_t least, int64_t most) {
  while (least < most)
    if (const int64_t middle = ceilDiv(least + most, 2); plan.cacheBytes(middle) <= bytes)
      least = middle;
    else
      most = middle - 1;
  return least;
}

Result<int64_t> chooseCachePages(const MemoryPlan &plan, const Placement &placement, Device &device,
                                 int64_t overhead, int64_t cacheTokens) {
  const int64_t wantedPages = cacheTokens > 0 ? std::clamp((cacheTokens - 1) / kPageSize + 2,
                                                           plan.leastCachePages, kAddressablePages)
                                              : plan.mostCachePages;
  const int64_t neededPages =
      cacheTokens > 0 ? std::min(wantedPages, plan.mostCachePages) : plan.leastCachePages;
  const int64_t needed = plan.deviceBytes(neededPages) + overhead;
  const int64_t allowedPages = placement.boundsAllMemory()
                                   ? pagesWithin(plan, placement.budgetBytes - plan.deviceBytes(0),
                                                 plan.leastCachePages, wantedPages)
                                   : wantedPages;
  if (neededPages > allowedPages)
    return fail("a cache for {} positions does not fit in its --device-memory of {}, which has "
                "room for {}",
                cacheTokens, describeBytes(placement.budgetBytes), (allowedPages - 1) * kPageSize);
  LLMC_ASSIGN(const int64_t free, device.freeBytes());
  if (needed > free) {
    const int64_t cacheBytes = plan.cacheBytes(neededPages);
    return fail("the model needs {} bytes ({}) but {} has {} ({}) free: {} of weights, {} of cache "
                "for {} positions and {} of working memory; compile with --device-memory to move "
                "weights in as they are needed",
                needed, describeBytes(needed), device.name(), free, describeBytes(free),
                describeBytes(plan.modelBytes()), describeBytes(cacheBytes),
                (neededPages - 1) * kPageSize,
                describeBytes(needed - plan.modelBytes() - cacheBytes));
  }

  // What is left serves the driver's graphs, the libraries and other processes.
  constexpr int64_t kUsualHeadroom = int64_t{1} << 30;
  const int64_t spare = free - plan.deviceBytes(0);
  const int64_t headroom = std::max(overhead, std::clamp(kUsualHeadroom, spare / 10, spare / 2));
  return pagesWithin(plan, spare - headroom, neededPages, allowedPages);
}

Status checkTrainingFits(const MemoryPlan &plan, Device &device, int64_t overhead) {
  const int64_t needed = plan.deviceBytes(0) + overhead;
  LLMC_ASSIGN(const int64_t free, device.freeBytes());
  if (needed <= free)
    return {};
  return fail(
      "training needs {} bytes ({}) but {} has {} ({}) free: {} of weights, {} of gradients "
      "and optimizer state and {} of working memory; --device-memory moves the first two off the "
      "device, --train lora shrinks the second, and a lower --max-batch or --recompute full the "
      "third",
      needed, describeBytes(needed), device.name(), free, describeBytes(free),
      describeBytes(plan.weights.bytes + plan.poolBytes), describeBytes(plan.stateBytes()),
      describeBytes(needed - plan.modelBytes()));
}

} // namespace

Result<ModelMemory> ModelMemory::allocate(const Artifact &artifact, Use use, Device &device,
                                          int64_t cacheTokens) {
  ModelMemory memory(artifact, use);
  const MemoryPlan &plan = memory.plan_;
  const int64_t overhead = overheadOf(artifact, use, plan.passes, device);
  if (use == Use::Training) {
    LLMC_TRY(checkTrainingFits(plan, device, overhead));
  } else {
    LLMC_ASSIGN(memory.cachePages_,
                chooseCachePages(plan, artifact.placement, device, overhead, cacheTokens));
  }
  // A rank counts on its share of what its host has free, so none may take any before all have
  // looked.
  device.ranks().barrier(device.ranks().all());
  for (const Weight &weight : artifact.weights)
    memory.ownMaster_.push_back(weight.type == DataType::F32);
  if (use == Use::Serving)
    for (const StateBuffer &state : artifact.states)
      memory.cacheLayout_.append(plan.pagesOf(plan.statePools[state.group], memory.cachePages_) *
                                 state.pageBytes);

  if (plan.storeBytes > 0) {
    LLMC_ASSIGN(memory.store_, memory.keep(device.allocateStore(plan.storeBytes)));
  }
  LLMC_ASSIGN(memory.pool_, memory.allocateBlock(device, plan.poolBytes));
  LLMC_ASSIGN(memory.weights_, memory.allocateBlock(device, plan.weights.bytes));
  LLMC_ASSIGN(memory.state_, memory.allocateBlock(device, plan.stateBytes()));
  // Unlike the cache, these are used in full, and they load and stream faster in huge pages.
  if (artifact.target == Target::Cpu) {
    madvise(reinterpret_cast<void *>(memory.weights_), plan.weights.bytes, MADV_HUGEPAGE);
    madvise(reinterpret_cast<void *>(memory.state_), plan.stateBytes(), MADV_HUGEPAGE);
    madvise(reinterpret_cast<void *>(memory.pool_), plan.poolBytes, MADV_HUGEPAGE);
  }
  LLMC_ASSIGN(memory.arena_, memory.allocateBlock(device, plan.arenaBytes));
  LLMC_ASSIGN(memory.cache_, memory.allocateBlock(device, memory.cacheLayout_.bytes));
  LLMC_ASSIGN(memory.steps_, memory.allocateBlock(device, plan.stepArrays.bytes));
  LLMC_ASSIGN(memory.counters_, memory.allocateBlock(device, plan.counters.bytes));
  if (plan.hostArenaBytes > 0) {
    LLMC_ASSIGN(memory.hostArena_, memory.keep(device.allocatePinned(plan.hostArenaBytes)));
  }

  LLMC_TRY(device.zero(memory.steps_, plan.stepArrays.bytes));
  // A sequence's state starts from a page of zeros, and NonFiniteFinder must not take leftovers for
  // a model's values. The CPU's pages are zero already.
  if (artifact.target != Target::Cpu)
    LLMC_TRY(device.zero(memory.cache_, memory.cacheLayout_.bytes));
  // Kernels read, and then drop, the rows that another rank's experts would have written.
  if (artifact.target != Target::Cpu && std::ranges::any_of(artifact.weights, isSharedOut))
    LLMC_TRY(device.zero(memory.arena_, plan.arenaBytes));
  if (plan.counters.bytes > 0)
    LLMC_TRY(device.zero(memory.counters_, plan.counters.bytes));
  if (plan.stateBytes() > 0)
    LLMC_TRY(device.zero(memory.state_, plan.stateBytes()));
  return memory;
}

DeviceAddress ModelMemory::address(const BufferRef &buffer, int64_t pass) const {
  if (buffer.space == BufferRef::Space::Master && ownMaster_[buffer.index])
    return address({BufferRef::Space::Weight, buffer.index});
  if (const auto stored = plan_.storeOffsets.find({buffer.space, buffer.index});
      stored != plan_.storeOffsets.end())
    return store_ + stored->second;
  switch (buffer.space) {
  case BufferRef::Space::Pool:
    return pool_ + buffer.index;
  case BufferRef::Space::Store:
    return store_ + buffer.index;
  case BufferRef::Space::Weight:
    return weights_ + plan_.weights.offsets[buffer.index];
  case BufferRef::Space::Arena:
    return arena_ + buffer.index;
  case BufferRef::Space::Parcel:
    return arena_ + plan_.parcelOffset + buffer.index;
  case BufferRef::Space::Saved:
    return arena_ + plan_.savedOffset + pass * plan_.savedBytesPerPass + buffer.index;
  case BufferRef::Space::HostArena:
    return hostArena_ + buffer.index;
  case BufferRef::Space::State:
    return cache_ + cacheLayout_.offsets[buffer.index];
  case BufferRef::Space::Step:
    return steps_ + plan_.stepArrays.offsets[buffer.index];
  case BufferRef::Space::Gradient:
    return state_ + plan_.gradients.offsets[buffer.index];
  case BufferRef::Space::FirstMoment:
    return state_ + plan_.gradients.bytes + plan_.gradients.offsets[buffer.index];
  case BufferRef::Space::SecondMoment:
    return state_ + 2 * plan_.gradients.bytes + plan_.gradients.offsets[buffer.index];
  case BufferRef::Space::Master:
    return state_ + 3 * plan_.gradients.bytes + plan_.masters.offsets[buffer.index];
  }
  return 0;
}

Result<DeviceAddress> ModelMemory::keep(Result<std::unique_ptr<Allocation>> allocation) {
  if (!allocation.ok())
    return allocation.status();
  return allocations_.emplace_back(*std::move(allocation))->address();
}

Result<DeviceAddress> ModelMemory::allocateBlock(Device &device, int64_t bytes) {
  if (bytes == 0)
    return DeviceAddress{0};
  return keep(device.allocate(bytes));
}

} // namespace llmc
