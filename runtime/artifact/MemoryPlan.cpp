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
    const bool learns = use == Use::Training && weight.role != WeightRole::Frozen;
    if (learns)
      usedWeights[index] = true;
    // A weight and the arrays beside it are offloaded together.
    const bool stays = !storeOffsets.contains({BufferRef::Space::Weight, index});
    weights.append(stays && usedWeights[index] ? weight.bytes() : 0);
    gradients.append(stays && learns ? weight.stateBytes() : 0);
    masters.append(stays && learns && weight.type != DataType::F32 ? weight.stateBytes() : 0);
  }
  for (int buffer = 0; buffer < kStepBufferCount; ++buffer)
    stepBuffers.append(artifact.stepBufferBytes(static_cast<StepBuffer>(buffer), use));

  std::vector<int64_t> counterBytes;
  for (const Program &program : artifact.programs) {
    if (useOf(program.phase) != use)
      continue;
    arenaBytes = std::max(arenaBytes, program.arenaBytes);
    hostArenaBytes = std::max(hostArenaBytes, program.hostArenaBytes);
    for (const Command &command : program.commands) {
      if (command.kind != Command::Kind::Dispatch)
        continue;
      counterBytes.resize(std::max<size_t>(counterBytes.size(), command.stream + 1));
      counterBytes[command.stream] =
          std::max(counterBytes[command.stream], artifact.routines[command.routine].counterBytes);
    }
  }
  for (const int64_t bytes : counterBytes)
    counters.append(bytes);

  if (use == Use::Training)
    return;
  for (const int64_t bytes : artifact.cachePageBytes)
    cachePageBytes += bytes;
  // A token's slot in the cache is an i32.
  constexpr int64_t kAddressablePages = std::numeric_limits<int32_t>::max() / kPageSize;
  leastCachePages = 1 + artifact.pagesPerBatchSlot();
  mostCachePages =
      std::min(1 + artifact.maxBatch * artifact.pagesPerBatchSlot(), kAddressablePages);
}

} // namespace llmc
