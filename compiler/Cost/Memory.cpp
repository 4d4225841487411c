#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Walks.h"
#include "kernels/abi/Step.h"

using namespace mlir;

namespace llmc::cost {

Memory measureMemory(ModuleOp module, int64_t sequences, int64_t length) {
  // The cache has one more page, to which padding tokens write.
  const Count positions = Count(sequences) * roundUp(length, kPageSize) + kPageSize;
  Memory memory;
  DenseSet<Attribute> weights;
  DenseSet<uint64_t> caches;
  for (auto program : module.getOps<exec::ProgramOp>()) {
    memory.activations = std::max<Count>(memory.activations, *program.getArenaBytes());
    for (auto cache : program.getOps<exec::CacheOp>())
      if (caches.insert(cache.getNumber()).second)
        memory.cache += positions * cache.getPositionBytes();
    for (auto weight : program.getOps<exec::WeightOp>()) {
      if (!weights.insert(weight.getPieces()).second)
        continue;
      const auto layout = cast<RankedTensorType>(weight.getLayout());
      const DataType type = dataTypeOf(layout.getElementType());
      memory.weights +=
          matrixBytes(type, layout.getDimSize(0), layout.getDimSize(1), weight.getShards());
      if (weight.getRole() == transformer::Role::Frozen)
        continue;
      const int64_t wideBytes =
          layout.getNumElements() / weight.getShards() * byteSize(DataType::F32);
      memory.gradients += wideBytes;
      memory.optimizer += (type == DataType::F32 ? 2 : 3) * wideBytes;
    }
  }
  return memory;
}

} // namespace llmc::cost
