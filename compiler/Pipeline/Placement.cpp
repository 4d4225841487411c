#include "compiler/Pipeline/Placement.h"

#include "compiler/Passes.h"
#include "runtime/artifact/MemoryPlan.h"
#include "runtime/report/Datasheet.h"

namespace llmc {
namespace {

/// Shares of a datasheet's limits that whole steps reach.
constexpr double kShareOfFlops = 0.6, kShareOfBandwidth = 0.8;
/// A usual server: PCIe 5 beside sm_90 and later and PCIe 4 before, and 16 cores for each GPU.
constexpr double kPcie5Rate = 50e9, kPcie4Rate = 25e9, kHostRate = 100e9;
/// A usual desktop, with a solid-state disk.
constexpr Roofline kCpuRoofline = {300e9, 30e9};
constexpr double kFileRate = 2e9;

/// The one that is named, or else the first of the newest kind that the target is no older than.
const Datasheet &datasheetFor(const CompileOptions &options) {
  const Datasheet *sheet = datasheetNamed(options.placement.device);
  if (sheet)
    return *sheet;
  sheet = datasheetNamed("a100");
  for (const Datasheet &other : kDatasheets)
    if (other.computeCapability > sheet->computeCapability &&
        other.computeCapability <= options.target.computeCapability)
      sheet = &other;
  return *sheet;
}

} // namespace

double linkRateOf(const CompileOptions &options) {
  if (options.placement.linkRate > 0)
    return options.placement.linkRate;
  if (!options.target.isCuda())
    return kFileRate;
  return datasheetFor(options).computeCapability >= 90 ? kPcie5Rate : kPcie4Rate;
}

double hostRateOf(const CompileOptions &options) {
  return options.placement.hostRate > 0 ? options.placement.hostRate : kHostRate;
}

void addPlacement(mlir::OpPassManager &passes, const CompileOptions &options) {
  const PlacementOptions &placement = options.placement;
  if (!placement.mayOffload())
    return;
  Roofline achieved = kCpuRoofline;
  if (options.target.isCuda()) {
    const Roofline peak = datasheetFor(options).roofline(options.dataType == nameOf(DataType::F32));
    achieved = {kShareOfFlops * peak.flopsPerSecond, kShareOfBandwidth * peak.bytesPerSecond};
  }
  passes.addPass(
      createPlace({.architecture = options.target.name,
                   .policy = std::string(kPlacementNames[static_cast<int>(placement.policy)]),
                   .budget = placement.budgetBytes,
                   .besideServing = placement.besideBytes[static_cast<int>(Use::Serving)],
                   .besideTraining = placement.besideBytes[static_cast<int>(Use::Training)],
                   .update = placement.update,
                   .flops = achieved.flopsPerSecond,
                   .memoryRate = achieved.bytesPerSecond,
                   .linkRate = linkRateOf(options),
                   .hostRate = hostRateOf(options)}));
}

bool noteMemoryBesideModel(const Artifact &artifact, PlacementOptions &options) {
  const std::array before = options.besideBytes;
  for (const Program &program : artifact.programs) {
    const MemoryPlan plan(artifact, useOf(program.phase));
    int64_t &beside = options.besideBytes[static_cast<int>(useOf(program.phase))];
    beside = std::max(beside, plan.deviceBytes(plan.leastCachePages) - plan.modelBytes());
  }
  return options.besideBytes != before;
}

bool fitsBudget(const Artifact &artifact) {
  return std::ranges::all_of(artifact.programs, [&](const Program &program) {
    const MemoryPlan plan(artifact, useOf(program.phase));
    return plan.deviceBytes(plan.leastCachePages) <= artifact.placement.budgetBytes;
  });
}

} // namespace llmc
