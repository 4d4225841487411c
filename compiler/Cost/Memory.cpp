#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Analysis/States.h"
#include "compiler/Cost/Walks.h"
#include "kernels/abi/Step.h"

using namespace mlir;

namespace llmc::cost {

namespace {

/// With the pages that padding uses, and without any for prefixes.
Count cacheBytes(exec::CacheOp cache, int64_t sequences, int64_t length, int64_t stepTokens) {
  const StateGroup group = stateGroupOf(cache.getWindow(), cache.getPerSequence(), length);
  Count pages = group.kind == StateKind::Paged ? 0 : group.mostPagesInUse(sequences, stepTokens);
  if (const Count whole = Count(sequences) * pagesFor(length);
      group.kind == StateKind::Paged || (group.kind == StateKind::Windowed && whole < pages))
    pages = whole;
  return (pages + group.reservedPages()) * pageBytesOf(cache);
}

/// `passes` are those of a train step that are under way at once.
Memory measureStage(ArrayRef<exec::ProgramOp> programs, int64_t passes, int64_t sequences,
                    int64_t length) {
  int64_t stepTokens = 0;
  uint64_t parcelBytes = 0, savedBytes = 0;
  for (exec::ProgramOp program : programs) {
    stepTokens = std::max(stepTokens, program.maxRows(transformer::Rows::Tokens));
    parcelBytes = std::max(parcelBytes, program.getParcelBytes());
    savedBytes = std::max(savedBytes, program.getSavedBytes());
  }
  Memory memory;
  DenseSet<Attribute> weights;
  DenseSet<uint64_t> caches;
  for (exec::ProgramOp program : programs) {
    memory.activations = std::max<Count>(memory.activations, *program.getArenaBytes());
    for (auto cache : program.getOps<exec::CacheOp>())
      if (caches.insert(cache.getNumber()).second)
        memory.cache += cacheBytes(cache, sequences, length, stepTokens);
    for (auto weight : program.getOps<exec::WeightOp>()) {
      if (!weights.insert(weight.getPieces()).second)
        continue;
      const auto layout = cast<RankedTensorType>(weight.getLayout());
      const DataType type = dataTypeOf(layout.getElementType());
      memory.weights += matrixBytes(encodingOf(layout.getElementType()), layout.getDimSize(0),
                                    layout.getDimSize(1), weight.getShards());
      if (weight.getRole() == transformer::Role::Frozen)
        continue;
      const int64_t wideBytes =
          layout.getNumElements() / weight.getShards() * byteSize(DataType::F32);
      memory.gradients += wideBytes;
      memory.optimizer += (type == DataType::F32 ? 2 : 3) * wideBytes;
    }
  }
  memory.activations += parcelBytes + Count(passes) * savedBytes;
  return memory;
}

} // namespace

std::vector<Memory> measureMemory(ModuleOp module, int64_t sequences, int64_t length) {
  std::vector<SmallVector<exec::ProgramOp>> programs(meshOf(module).stages());
  for (exec::ProgramOp program : module.getOps<exec::ProgramOp>())
    programs[program.getStage()].push_back(program);
  std::vector<Memory> stages;
  stages.reserve(programs.size());
  for (const auto &own : programs)
    stages.push_back(
        measureStage(own, std::ssize(programs) - std::ssize(stages), sequences, length));
  return stages;
}

Memory fullestOf(const std::vector<Memory> &stages) {
  return std::ranges::max(stages, {}, &Memory::total);
}

} // namespace llmc::cost
