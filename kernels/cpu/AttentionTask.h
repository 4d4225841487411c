// The work that attention hands to one thread: a run of queries against one KV head.
#pragma once

#include "kernels/abi/Encoding.h"
#include "kernels/cpu/Arguments.h"

#include <algorithm>

namespace llmc::cpu {

/// The keys that a task takes.
struct KeyRange {
  int64_t begin, end;
  /// If the others go to other tasks: [queries, headDim + 2] for each query's unnormalised output,
  /// its top score and its sum of exp(score - top). Sinks do not count there.
  float *partials = nullptr;
};

struct AttentionTask {
  const AttentionArguments &arguments;
  QueryRun run;
  int64_t kvHead;
  float *logSumExp = nullptr;   ///< [rows, heads], for attendTile() to fill.
  const float *seeds = nullptr; ///< [rows, heads], for its dropout.
  float dropout = 0;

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

  KeyRange visibleKeys() const { return {firstKeyOf(0), endKeyOf(run.queries - 1)}; }

  /// Into arguments.keys and arguments.values, which without a block table are [rows, kvHeads,
  /// headDim].
  int64_t cacheOffset(int64_t position) const {
    if (!arguments.blockTable)
      return ((run.firstRow + position) * arguments.kvHeads + kvHead) * arguments.headDim;
    return (pageHeadOf(position) * kPageSize + position % kPageSize) * arguments.headDim;
  }
  /// The number of the KV head in the position's page, among those of all pages.
  int64_t pageHeadOf(int64_t position) const {
    const int32_t *pages = arguments.blockTable + arguments.batchSlots[tokenOf(run.firstRow)] *
                                                      arguments.pagesPerBatchSlot;
    return pages[position / kPageSize] * arguments.kvHeads + kvHead;
  }

  // The bytes of that head, and where they start.
  int64_t pageBytes() const { return kPageSize * cachedHeadBytes(cacheType(), arguments.headDim); }
  const int8_t *pageOf(const void *cache, int64_t position) const {
    return static_cast<const int8_t *>(cache) + pageHeadOf(position) * pageBytes();
  }
};

/// Writes the keys or values of `count` positions, `stride` apart, from a cache of codes. Each
/// is filled up to whole vectors with numbers that mean nothing.
void widenCodes(const AttentionTask &task, const void *cache, int64_t first, int64_t count,
                float *to, int64_t stride);

inline constexpr int64_t kMaxStreamedQueries = 128;

/// For few queries, or those of one token. Needs a block table. It also takes the KV heads after
/// the task's, `kvHeads` in all, whose partials follow. Several have kMaxStreamedQueries at most.
void attendStreamed(const AttentionTask &task, int64_t kvHeads, const KeyRange &range,
                    float *workspace);

/// For up to kTileQueries queries.
void attendTile(const AttentionTask &task, const KeyRange &range, float *workspace);

} // namespace llmc::cpu
