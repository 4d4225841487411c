#include "runtime/train/MicroBatches.h"

#include <algorithm>
#include <numeric>

namespace llmc {
namespace {

struct Load {
  int64_t tokens = 0, sequences = 0;
};

/// The replica with the fewest tokens among those that have room, or -1.
int64_t chooseReplica(const std::vector<Load> &loads, int64_t tokens, const Load &most) {
  int64_t chosen = -1;
  for (int64_t replica = 0; replica < std::ssize(loads); ++replica) {
    const Load &load = loads[replica];
    if (load.sequences < most.sequences && load.tokens + tokens <= most.tokens &&
        (chosen < 0 || load.tokens < loads[chosen].tokens))
      chosen = replica;
  }
  return chosen;
}

} // namespace

std::vector<MicroBatch> microBatchesOf(std::span<const Example> examples, const Program &program,
                                       const Mesh &mesh, int64_t replica) {
  const int64_t replicas = mesh.replicas();
  const Load most{program.maxTokens(),
                  mesh.rowsPerPass(std::ssize(examples), program.sequenceBuckets.back())};
  std::vector<size_t> order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  // A pass takes as long as its fullest replica. Dealing the longest first evens them out.
  if (replicas > 1)
    std::ranges::sort(order, {},
                      [&](size_t index) { return std::pair(-examples[index].inputs(), index); });

  std::vector<MicroBatch> passes(1);
  std::vector<Load> loads(replicas);
  for (const size_t index : order) {
    const Example &example = examples[index];
    int64_t chosen = chooseReplica(loads, example.inputs(), most);
    if (chosen < 0) {
      passes.emplace_back();
      loads.assign(replicas, {});
      chosen = 0;
    }
    loads[chosen].tokens += example.inputs();
    ++loads[chosen].sequences;
    if (chosen == replica)
      passes.back().push_back(example);
  }
  return passes;
}

} // namespace llmc
