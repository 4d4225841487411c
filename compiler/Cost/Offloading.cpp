#include "compiler/Cost/Offloading.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/MemoryProfile.h"
#include "compiler/Pipeline/Placement.h"

using namespace mlir;

namespace llmc::cost {
using transformer::When;
namespace {

/// What the store holds of the report's model data, without padding.
Count offloadedBytes(exec::ProgramOp step) {
  Count bytes = 0;
  for (exec::OffloadedOp offloaded : step.getOps<exec::OffloadedOp>()) {
    auto state = offloaded.getArray().getDefiningOp<exec::WeightStateOp>();
    auto weight =
        (state ? state.getWeight() : offloaded.getArray()).getDefiningOp<exec::WeightOp>();
    const auto layout = cast<RankedTensorType>(weight.getLayout());
    bytes += matrixBytes(state ? Encoding() : encodingOf(layout.getElementType()),
                         layout.getDimSize(0), layout.getDimSize(1), weight.getShards());
  }
  return bytes;
}

Offloading measure(exec::ProgramOp step, exec::OffloadOp offload, const Report &report) {
  const Memory &memory = report.memory;
  const Count residentBytes =
      memory.weights + memory.gradients + memory.optimizer - offloadedBytes(step);
  Offloading figures{.modelBytes = static_cast<int64_t>(residentBytes + offload.getPoolBytes()),
                     .storeBytes = static_cast<int64_t>(offload.getStoreBytes()),
                     .chunkBytes = static_cast<int64_t>(offload.getChunkBytes()),
                     .predictedSeconds = offload.getSeconds().convertToDouble()};
  for (exec::CopyOp copy : step.getOps<exec::CopyOp>()) {
    const Count runs = copy.getWhen() == When::Always      ? report.steps
                       : copy.getWhen() == When::LaterPass ? report.steps - 1
                                                           : 1;
    (copy.getSource().getDefiningOp<exec::StoreOp>() ? figures.loadedBytes
                                                     : figures.writtenBytes) +=
        runs * copy.getBytes();
  }
  const SymbolTable routines(step->getParentOp());
  for (exec::DispatchOp dispatch : step.getOps<exec::DispatchOp>())
    if (dispatch.getWhen() == When::UpdatePending)
      (dispatch.getHost() ? figures.hostUpdated : figures.streamedUpdated) +=
          cast<ShapedType>(
              routines.lookup<func::FuncOp>(dispatch.getRoutine()).getArgument(0).getType())
              .getNumElements();
  return figures;
}

} // namespace

void addOffloading(exec::ProgramOp step, const CompileOptions &options, Report &report) {
  Count fixedBytes = report.memory.total() - report.memory.activations;
  if (exec::OffloadOp offload =
          findOffload(step->getParentOfType<ModuleOp>(), report.scenario.phase == Phase::Train)) {
    Offloading &figures = report.offloading.emplace(measure(step, offload, report));
    // The link carries both ways at once. AdamW reads four floats of each parameter and writes
    // three.
    constexpr double kUpdateBytes = 7 * sizeof(float);
    figures.linkSeconds = static_cast<double>(std::max(figures.loadedBytes, figures.writtenBytes)) /
                          linkRateOf(options);
    figures.hostSeconds =
        kUpdateBytes * static_cast<double>(figures.hostUpdated) / hostRateOf(options);
    fixedBytes -= offloadedBytes(step);
    for (ArrayRef<int64_t> kept = offload.getKept(); !kept.empty(); kept = kept.drop_front(3))
      fixedBytes += kept[2];
  }
  const MemoryProfile profile = profileMemory(step);
  // A chart needs no more than 60 bits.
  const auto base = static_cast<int64_t>(std::min(fixedBytes, Count(1) << 59));
  for (const auto [arena, pool] : llvm::zip(profile.arena, profile.pool))
    report.memoryProfile.push_back(base + arena + pool);
}

} // namespace llmc::cost
