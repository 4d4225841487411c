// A valid placement keeps each stored array inside the store, where no command names it directly.
#include "runtime/artifact/Checks.h"
#include "runtime/artifact/Limits.h"

#include <set>

namespace llmc {
namespace {

using Space = BufferRef::Space;

Status checkStoredArray(const StoredArray &stored, const Offload &offload,
                        const Artifact &artifact) {
  if (!stored.array.namesWeight())
    return fail("it is no weight, nor an array beside one");
  LLMC_TRY(checkIndex("weight", stored.array.index, artifact.weights));
  const Weight &weight = artifact.weights[stored.array.index];
  const bool isWeight = stored.array.space == Space::Weight;
  if (!isWeight && (weight.role == WeightRole::Frozen || offload.use != Use::Training))
    return fail("weight {} has no gradient or optimizer state", stored.array.index);
  return checkRange("the offset", stored.offset, 0,
                    offload.storeBytes - (isWeight ? weight.bytes() : weight.stateBytes()));
}

Status checkKept(const KeptRange &range, const Offload &offload) {
  LLMC_TRY(checkRange("the size", range.bytes, 0, limits::kBytes));
  LLMC_TRY(checkRange("the pool offset", range.poolOffset, 0, offload.poolBytes - range.bytes));
  return checkRange("the store offset", range.storeOffset, 0, offload.storeBytes - range.bytes);
}

Status checkReachedByCopies(const Offload &offload, const Artifact &artifact) {
  std::set<std::pair<Space, int64_t>> stored;
  for (const auto &[array, offset] : offload.arrays) {
    stored.emplace(array.space, array.index);
    if (array.space == Space::Weight && artifact.weights[array.index].type == DataType::F32)
      stored.emplace(Space::Master, array.index);
  }
  for (const Program &program : artifact.programs)
    for (const Command &command : program.commands)
      for (const BufferRef &buffer : command.operands)
        if (useOf(program.phase) == offload.use && stored.contains({buffer.space, buffer.index}))
          return fail("the {} program names an array of weight {} that is in the store",
                      nameOf(program.phase), buffer.index);
  return {};
}

Status checkOffload(const Offload &offload, const Artifact &artifact) {
  LLMC_TRY(checkEnum("the use", offload.use, Use::Training));
  if (artifact.placement.offload(offload.use) != &offload)
    return fail("an earlier offload has the same use");
  for (const int64_t bytes : {offload.poolBytes, offload.storeBytes, offload.chunkBytes})
    LLMC_TRY(checkRange("a size", bytes, 1, limits::kBytes));
  LLMC_TRY(checkEach("array", offload.arrays, [&](const StoredArray &stored) {
    return checkStoredArray(stored, offload, artifact);
  }));
  LLMC_TRY(checkEach("kept range", offload.kept,
                     [&](const KeptRange &range) { return checkKept(range, offload); }));
  return checkReachedByCopies(offload, artifact);
}

Status checkProfiles(const Program &program) {
  if (program.arenaProfile.size() != program.poolProfile.size())
    return fail("its two memory profiles differ in length");
  for (const auto *profile : {&program.arenaProfile, &program.poolProfile})
    for (const int64_t bytes : *profile)
      LLMC_TRY(checkRange("a size in a memory profile", bytes, 0, limits::kBytes));
  return {};
}

} // namespace

Status checkPlacement(const Artifact &artifact) {
  const Placement &placement = artifact.placement;
  LLMC_TRY(checkEnum("the placement policy", placement.policy, PlacementPolicy::Const));
  LLMC_TRY(checkRange("the memory budget", placement.budgetBytes, 0, kUnbounded));
  if (artifact.program(Phase::Settle) && !placement.offload(Use::Training))
    return fail("it has a settle program, but training offloads nothing");
  LLMC_TRY(checkEach("program", artifact.programs, checkProfiles));
  return checkEach("offload", placement.offloads,
                   [&](const Offload &offload) { return checkOffload(offload, artifact); });
}

} // namespace llmc
