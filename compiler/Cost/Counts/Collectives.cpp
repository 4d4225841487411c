#include "compiler/Cost/Counts/Collectives.h"

#include "compiler/Analysis/Model.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

static_assert(static_cast<int>(Exchange::AllToAll) == static_cast<int>(CollectiveKind::AllToAll));

std::optional<CollectiveNote> collectiveOf(func::FuncOp routine) {
  Operation &op = routine.front().front();
  if (auto total = dyn_cast<TotalSquaresOp>(op))
    return CollectiveNote{.axes = static_cast<AxisSet>(total.getAxes()),
                          .bytesPerRow = sizeof(double),
                          .cause = "the norm of all gradients"};
  auto collective = dyn_cast<CollectiveOp>(op);
  if (!collective)
    return std::nullopt;
  const auto kind = static_cast<CollectiveKind>(collective.getKind());
  const int64_t inputBytes = tokenWidth(collective.getInput().getType()) *
                             byteSize(dataTypeOf(exec::storageOf(routine, 0)));
  return CollectiveNote{.kind = kind,
                        .axes = static_cast<AxisSet>(collective.getAxes()),
                        .bytesPerRow = collectiveBytes(kind, inputBytes, collective.getRanks()),
                        .cause = collective.getCause().str()};
}

} // namespace llmc
