// The work that attention hands to one thread: a run of queries against one KV head.
#pragma once

#include "kernels/cpu/Arguments.h"

#include <algorithm>

namespace llmc::cpu {

struct AttentionTask {
  const AttentionArguments &arguments;
  QueryRun run;
  int64_t kvHead;
  float *logSumExp = nullptr; ///< [rows, heads], for attendTile() to fill.

  int64_t group() const { return arguments.heads / arguments.kvHeads; }
  DataType cacheType() const { return static_cast<DataType>(arguments.cacheType); }

  // `query` counts from the start of the run.
  int64_t rowOf(int64_t query) const { return run.firstRow + (run.firstQuery + query) / group(); }
  int64_t headOf(int64_t query) const {
    return kvHead * group() + (run.firstQuery + query) % group();
  }
  /// Into arguments.positions and arguments.batchSlots.
  int64_t tokenOf(int64_t row) const { return arguments.picked ? arguments.starts[row] : row; }
  /// Into arguments.query and arguments.output.
  int64_t offsetOf(int64_t query) const {
    return (rowOf(query) * arguments.heads + headOf(query)) * arguments.headDim;
  }
  int64_t firstKeyOf(int64_t query) const {
    return arguments.window > 0 ? std::max<int64_t>(endKeyOf(query) - arguments.window, 0) : 0;
  }
  int64_t endKeyOf(int64_t query) const {
    return arguments.positions[tokenOf(rowOf(query))] + int64_t{1};
  }

  /// Into arguments.keys and arguments.values, which without a block table are [rows, kvHeads,
  /// headDim].
  int64_t cacheOffset(int64_t position) const {
    if (!arguments.blockTable)
      return ((run.firstRow + position) * arguments.kvHeads + kvHead) * arguments.headDim;
    const int32_t *pages = arguments.blockTable + arguments.batchSlots[tokenOf(run.firstRow)] *
                                                      arguments.pagesPerBatchSlot;
    const int64_t block = pages[position / kPageSize] * arguments.kvHeads + kvHead;
    return (block * kPageSize + position % kPageSize) * arguments.headDim;
  }
};

/// One token's queries, against the keys from `begin` up to `end`. With `partials` it leaves, for
/// each query, the unnormalised output, the top score and the sum of exp(score - top). Sinks
/// count only without `partials`.
void attendToken(const AttentionTask &task, int64_t begin, int64_t end, float *partials,
                 float *workspace);

/// Up to kTileQueries queries of consecutive tokens, against all that they see.
void attendTile(const AttentionTask &task, float *workspace);

} // namespace llmc::cpu
