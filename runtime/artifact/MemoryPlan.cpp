#include "runtime/artifact/MemoryPlan.h"

#include "kernels/abi/Step.h"

namespace llmc {
namespace {

std::vector<bool> findUsedWeights(const Artifact &artifact, Use use) {
  std::vector<bool> used(artifact.weights.size());
  if (const Offload *offload = artifact.placement.offload(use))
    for (const StoredArray &stored : offload->arrays)
      used[stored.array.index] = true;
  for (const Program &program : artifact.programs)
    if (useOf(program.phase) == use)
      for (const Command &command : program.commands)
        for (const BufferRef &buffer : command.operands)
          if (buffer.namesWeight())
            used[buffer.index] = true;
  return used;
}

BlockLayout layOutStepArrays(const Artifact &artifact, Use use) {
  std::multimap<StepRole, size_t> byRole;
  for (size_t index = 0; index < artifact.stepArrays.size(); ++index)
    byRole.emplace(artifact.stepArrays[index].role, index);
  BlockLayout layout{std::vector<int64_t>(byRole.size())};
  for (const auto [role, index] : byRole) {
    layout.offsets[index] = layout.bytes;
    layout.bytes += roundUp(artifact.stepArrayBytes(role, use), BlockLayout::kAlignment);
  }
  return layout;
}

/// A stream runs one routine at a time, so its routines share one area. They follow `first` bytes.
BlockLayout layOutByStream(const Artifact &artifact, Use use, Command::Kind kind,
                           int64_t Routine::*need, int64_t first) {
  std::vector<int64_t> areas;
  for (const Program &program : artifact.programs)
    for (const Command &command : program.commands)
      if (useOf(program.phase) == use && command.kind == kind) {
        areas.resize(std::max<size_t>(areas.size(), command.stream + 1));
        areas[command.stream] =
            std::max(areas[command.stream], artifact.routines[command.routine].*need);
      }
  BlockLayout layout{.bytes = roundUp(first, BlockLayout::kAlignment)};
  for (const int64_t bytes : areas)
    layout.append(bytes);
  return layout;
}

} // namespace

MemoryPlan::MemoryPlan(const Artifact &artifact, Use use)
    : usedWeights(findUsedWeights(artifact, use)) {
  if (const Offload *offload = artifact.placement.offload(use)) {
    poolBytes = offload->poolBytes;
    storeBytes = offload->storeBytes;
    for (const auto &[array, offset] : offload->arrays)
      storeOffsets[{array.space, array.index}] = offset;
  }
  for (size_t index = 0; index < usedWeights.size(); ++index) {
    const Weight &weight = artifact.weights[index];
    const bool learns = use == Use::Training && weight.role != WeightRole::Frozen &&
                        (weight.stages.empty() || usedWeights[index]);
    if (learns)
      usedWeights[index] = true;
    // A weight and the arrays beside it are offloaded together.
    const bool stays = !storeOffsets.contains({BufferRef::Space::Weight, index});
    weights.append(stays && usedWeights[index] ? weight.bytes() : 0);
    gradients.append(stays && learns ? weight.stateBytes() : 0);
    masters.append(stays && learns && weight.type != DataType::F32 ? weight.stateBytes() : 0);
  }
  stepArrays = layOutStepArrays(artifact, use);
  int64_t parcelBytes = 0;
  for (const Program &program : artifact.programs)
    if (useOf(program.phase) == use) {
      parcelBytes = std::max(parcelBytes, program.parcelBytes);
      savedBytesPerPass = std::max(savedBytesPerPass, program.savedBytes);
      passes = use == Use::Training ? artifact.mesh.stages() - program.stage : 1;
      arenaBytes = std::max(arenaBytes, program.arenaBytes);
      hostArenaBytes = std::max(hostArenaBytes, program.hostArenaBytes);
    }
  counters = layOutByStream(artifact, use, Command::Kind::Dispatch, &Routine::counterBytes, 0);
  const auto addScratch = [&](Command::Kind kind, int64_t &bytes) {
    const BlockLayout areas = layOutByStream(artifact, use, kind, &Routine::scratchBytes, bytes);
    bytes = areas.bytes;
    return areas.offsets;
  };
  scratchOffsets = addScratch(Command::Kind::Dispatch, arenaBytes);
  hostScratchOffsets = addScratch(Command::Kind::HostTask, hostArenaBytes);
  parcelOffset = arenaBytes;
  savedOffset = parcelOffset + parcelBytes;
  arenaBytes = savedOffset + passes * savedBytesPerPass;
  if (use == Use::Training)
    return;

  leastCachePages = 1 + artifact.pagesPerBatchSlot();
  mostCachePages =
      std::min(1 + artifact.maxBatch * artifact.pagesPerBatchSlot(), kAddressablePages);
  for (const StateGroup &group : artifact.stateGroups) {
    const int64_t inUse = group.mostPagesInUse(artifact.maxBatch, artifact.largestStep(use).tokens);
    // State that is per sequence has as many again for the prefixes that it keeps.
    int64_t pages = group.kind == StateKind::PerSequence ? 2 * inUse : mostCachePages - 1;
    if (group.kind == StateKind::Windowed)
      pages = std::min(pages, inUse);
    statePools.push_back({group, 0, pages});
  }
  for (const StateBuffer &state : artifact.states) {
    StatePool &pool = statePools[state.group];
    pool.pageBytes += state.pageBytes;
    cachePageBytes += pool.group.kind == StateKind::PerSequence ? 0 : state.pageBytes;
  }
}

int64_t MemoryPlan::pagesOf(const StatePool &pool, int64_t cachePages) const {
  // What exceeds a full batch is for prefixes, and every group gets its share of that.
  int64_t pages =
      ceilDiv(pool.fullBatchPages * (std::max(cachePages, mostCachePages) - 1), mostCachePages - 1);
  if (pool.group.kind != StateKind::PerSequence)
    pages = std::min(pages, cachePages - 1);
  return pool.group.reservedPages() + std::min(pages, kAddressablePages);
}

int64_t MemoryPlan::cacheBytes(int64_t cachePages) const {
  int64_t bytes = 0;
  for (const StatePool &pool : statePools)
    bytes += cachePages > 0 ? pagesOf(pool, cachePages) * pool.pageBytes : 0;
  return bytes;
}

Artifact fullestStage(const Artifact &artifact, Use use) {
  Artifact fullest = artifact, one = artifact;
  int64_t most = -1;
  for (int64_t stage = 0; stage < artifact.mesh.stages(); ++stage) {
    one.programs = artifact.programs;
    one.states = artifact.states;
    one.keepStage(stage);
    const MemoryPlan plan(one, use);
    if (const int64_t bytes = plan.deviceBytes(plan.mostCachePages); bytes > most) {
      most = bytes;
      std::swap(fullest, one);
    }
  }
  return fullest;
}

} // namespace llmc
