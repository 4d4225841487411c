#include "compiler/Cost/Exchanges.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/Collectives.h"

#include <bit>

namespace llmc::cost {
namespace {

Exchange &add(mlir::Operation *op, CollectiveNote note, Count calls, Count rows, Report &report) {
  const Mesh &mesh = report.mesh;
  const Interconnect &links = report.scenario.device.interconnect;
  const double rate = rateAmong(note.axes, mesh, links);
  // In a ring, each rank sends all but its own part, and for an all-reduce does so twice.
  const auto ranks = static_cast<double>(mesh.size(note.axes));
  const Count bytes = rows * note.bytesPerRow;
  const double rounds = note.kind <= CollectiveKind::AllReduceMax ? 2 : 1;
  const double sent = static_cast<double>(bytes) *
                      (note.kind == CollectiveKind::Send ? 1 : rounds * (ranks - 1) / ranks);
  auto program = op->getParentOfType<exec::ProgramOp>();
  return report.exchanges.emplace_back(
      Exchange{.kind = note.kind,
               .axes = mesh.describe(note.axes),
               .cause = std::move(note.cause),
               .calls = calls,
               .bytes = bytes,
               .seconds = rate > 0 ? static_cast<double>(calls) * links.latency + sent / rate : 0,
               .stage = static_cast<int64_t>(program.getStage()),
               .inUpdate = program.getPhase() == kUpdate});
}

} // namespace

double rateAmong(AxisSet axes, const Mesh &mesh, const Interconnect &links) {
  // A group lies within the block of ranks that share their coordinates on all axes before its
  // first.
  const AxisSet block =
      axes == 0 ? 0 : mesh.allAxes() & ~((AxisSet{1} << std::countr_zero(axes)) - 1);
  const bool inOneHost =
      mesh.ranks() <= links.ranksPerHost || links.ranksPerHost % mesh.size(block) == 0;
  return inOneHost ? links.bytesPerSecond : links.networkBytesPerSecond;
}

void countExchange(exec::DispatchOp dispatch, mlir::func::FuncOp routine, Count calls, Count rows,
                   Report &report) {
  if (std::optional<CollectiveNote> note = collectiveOf(routine)) {
    Exchange &exchange = add(dispatch, *std::move(note), calls, rows, report);
    exchange.scope = dispatch.getScope().str();
    exchange.overlapped = dispatch.getStream() != 0;
  }
}

void countSend(exec::SendOp send, Count calls, Count rows, Report &report) {
  const bool goesBack = send->getParentOfType<exec::ProgramOp>().getPhase() == kBackward;
  add(send,
      {.kind = CollectiveKind::Send,
       .axes = report.mesh.axesNamed(kStageAxis),
       .bytesPerRow = static_cast<int64_t>(send.getRowBytes()),
       .cause = causeOfSend(goesBack ? -1 : 1)},
      calls, rows, report);
}

} // namespace llmc::cost
