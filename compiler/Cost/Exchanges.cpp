#include "compiler/Cost/Exchanges.h"

#include "compiler/Cost/Counts/Collectives.h"

#include <bit>

namespace llmc::cost {

void countExchange(exec::DispatchOp dispatch, mlir::func::FuncOp routine, Count calls, Count rows,
                   Report &report) {
  std::optional<CollectiveNote> note = collectiveOf(routine);
  if (!note)
    return;
  const Mesh &mesh = report.mesh;
  const Interconnect &links = report.scenario.device.interconnect;
  // A group lies within the block of ranks that share their coordinates on all axes before its
  // first.
  const AxisSet block = mesh.allAxes() & ~((AxisSet{1} << std::countr_zero(note->axes)) - 1);
  const bool inOneHost =
      mesh.ranks() <= links.ranksPerHost || links.ranksPerHost % mesh.size(block) == 0;
  const double rate = inOneHost ? links.bytesPerSecond : links.networkBytesPerSecond;

  // In a ring, each rank sends all but its own part, and for an all-reduce does so twice.
  const auto ranks = static_cast<double>(mesh.size(note->axes));
  const Count bytes = rows * note->bytesPerRow;
  const double rounds = note->kind <= CollectiveKind::AllReduceMax ? 2 : 1;
  const double sent = static_cast<double>(bytes) * rounds * (ranks - 1) / ranks;
  report.exchanges.push_back(
      {.scope = dispatch.getScope().str(),
       .kind = note->kind,
       .axes = mesh.describe(note->axes),
       .cause = std::move(note->cause),
       .calls = calls,
       .bytes = bytes,
       .seconds = rate > 0 ? static_cast<double>(calls) * links.latency + sent / rate : 0,
       .overlapped = dispatch.getStream() != 0});
}

} // namespace llmc::cost
