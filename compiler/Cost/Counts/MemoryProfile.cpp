#include "compiler/Cost/Counts/MemoryProfile.h"

#include "compiler/Analysis/Model.h"

using namespace mlir;

namespace llmc {
namespace {

constexpr int64_t kMostSamples = 64;

/// Kept ranges lie at the pool's start.
int64_t endOfKeptRanges(exec::ProgramOp program) {
  const bool serves = llvm::is_contained({kPrefill, kDecode, kScore}, program.getPhase());
  exec::OffloadOp offload = findOffload(program->getParentOfType<ModuleOp>(), !serves);
  if (!offload || offload.getKept().empty())
    return 0;
  const ArrayRef<int64_t> last = offload.getKept().take_back(2);
  return last[0] + last[1];
}

/// `changes` has, for each dispatch, the bytes that come into use less those that have gone out.
std::vector<int64_t> sample(ArrayRef<int64_t> changes) {
  std::vector<int64_t> peaks(std::min<size_t>(changes.size(), kMostSamples));
  int64_t live = 0;
  for (const auto [time, change] : llvm::enumerate(changes)) {
    int64_t &peak = peaks[time * peaks.size() / changes.size()];
    peak = std::max(peak, live += change);
  }
  return peaks;
}

} // namespace

exec::OffloadOp findOffload(ModuleOp module, bool training) {
  for (exec::OffloadOp offload : module.getOps<exec::OffloadOp>())
    if (offload.getTraining() == training)
      return offload;
  return nullptr;
}

MemoryProfile profileMemory(exec::ProgramOp program) {
  DenseMap<Operation *, std::pair<size_t, size_t>> spans;
  size_t now = 0;
  for (exec::DispatchOp dispatch : program.getOps<exec::DispatchOp>()) {
    for (Value buffer : dispatch.getBuffers()) {
      if (auto view = buffer.getDefiningOp<exec::ViewOp>())
        buffer = view.getChunk();
      spans.try_emplace(buffer.getDefiningOp(), now, now).first->second.second = now;
    }
    ++now;
  }

  const int64_t keptEnd = endOfKeptRanges(program);
  std::vector<int64_t> arena(now + 1), pool(now + 1);
  for (const auto &[buffer, span] : spans) {
    const auto add = [span = span](std::vector<int64_t> &changes, int64_t bytes) {
      changes[span.first] += bytes;
      changes[span.second + 1] -= bytes;
    };
    if (auto alloc = dyn_cast<exec::AllocOp>(buffer); alloc && !alloc.getHost())
      add(arena, program.maxRows(alloc.getRows()) * alloc.getRowBytes());
    if (auto chunk = dyn_cast<exec::ChunkOp>(buffer);
        chunk && std::cmp_greater_equal(chunk.getOffset(), keptEnd))
      add(pool, chunk.getBytes());
  }
  return {sample(ArrayRef(arena).take_front(now)), sample(ArrayRef(pool).take_front(now))};
}

} // namespace llmc
