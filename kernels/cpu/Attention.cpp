// Cuts attention into tasks, and merges the results where a context was split.
#include "kernels/cpu/AttentionTask.h"
#include "kernels/cpu/Kernels.h"

#include <cmath>

namespace llmc::cpu {
namespace {

/// A sequence with fewer queries for each KV head would leave most of a tile's lanes empty.
constexpr int64_t kLeastTileQueries = 16;
constexpr int64_t kLeastSplitKeys = 32;

void clearRows(const AttentionArguments &attention, int64_t begin, int64_t end) {
  const int64_t rowFloats = attention.heads * attention.headDim;
  std::fill(attention.output + begin * rowFloats, attention.output + end * rowFloats, 0.0F);
}

/// Also clears the padding rows. A sequence's runs go from last to first, the longest work first.
std::span<const QueryRun> listRuns(const AttentionArguments &attention) {
  const auto group = static_cast<int32_t>(attention.heads / attention.kvHeads);
  QueryRun *next = attention.runs;
  if (attention.picked) {
    for (int32_t row = 0; row < attention.rows; ++row)
      if (attention.batchSlots[attention.starts[row]] < 0)
        clearRows(attention, row, row + 1);
      else
        *next++ = {row, 0, group};
    return {attention.runs, next};
  }
  for (int64_t sequence = 0; sequence < attention.sequences; ++sequence) {
    const int32_t first = attention.starts[sequence];
    const int32_t tokens = attention.starts[sequence + 1] - first, queries = tokens * group;
    if (tokens > 0 && attention.batchSlots[first] < 0) {
      clearRows(attention, first, first + tokens);
      continue;
    }
    const int32_t step = tokens > 1 && queries >= kLeastTileQueries ? kTileQueries : group;
    for (int32_t query = roundUp(queries, step) - step; query >= 0; query -= step)
      *next++ = {first, query, std::min(step, queries - query)};
  }
  clearRows(attention, attention.starts[attention.sequences], attention.rows);
  return {attention.runs, next};
}

bool isOneToken(const AttentionTask &task) {
  return task.run.queries == task.group() && task.run.firstQuery % task.group() == 0;
}

/// Into how many parts to cut each context, so that a small batch still keeps the threads even.
int64_t countSplits(const AttentionArguments &attention, std::span<const QueryRun> runs,
                    int threads) {
  constexpr int64_t kTasksPerThread = 3;
  const int64_t tasks = std::ssize(runs) * attention.kvHeads;
  const int64_t wanted = std::min(ceilDiv(kTasksPerThread * threads, tasks), kMaxPartials / tasks);
  if (threads == 1 || wanted <= 1)
    return 1;
  int64_t longest = 0;
  for (const QueryRun &run : runs) {
    const AttentionTask task{attention, run, 0};
    if (!isOneToken(task))
      return 1;
    longest = std::max(longest, task.endKeyOf(0) - task.firstKeyOf(0));
  }
  return std::clamp<int64_t>(longest / kLeastSplitKeys, 1, wanted);
}

/// `partials` is [splits, group, headDim + 2].
void mergeSplits(const AttentionTask &task, const float *partials, int64_t splits) {
  const int64_t headDim = task.arguments.headDim, splitStride = task.group() * (headDim + 2);
  for (int64_t query = 0; query < task.group(); ++query, partials += headDim + 2) {
    const float *sinks = task.arguments.scores.sinks;
    const float sink = sinks ? sinks[task.headOf(query)] : -INFINITY;
    float top = sink;
    for (int64_t split = 0; split < splits; ++split)
      top = std::max(top, partials[split * splitStride + headDim]);

    float *output = task.arguments.output + task.offsetOf(query);
    std::fill_n(output, headDim, 0.0F);
    float total = std::exp(sink - top);
    for (int64_t split = 0; split < splits; ++split) {
      const float *partial = partials + split * splitStride;
      const float weight = std::exp(partial[headDim] - top);
      total += weight * partial[headDim + 1];
      for (int64_t at = 0; at < headDim; ++at)
        output[at] += weight * partial[at];
    }
    for (int64_t at = 0; at < headDim; ++at)
      output[at] /= total;
  }
}

} // namespace

void runAttention(const uint64_t *arguments, Workers &workers) {
  const auto attention = readArguments<AttentionArguments>(arguments);
  const std::span<const QueryRun> runs = listRuns(attention);
  if (runs.empty())
    return;
  const int64_t splits = countSplits(attention, runs, workers.count());
  const int64_t partialFloats = attention.heads / attention.kvHeads * (attention.headDim + 2);
  const int64_t kvHeads = attention.kvHeads;
  const auto partialsOf = [&](int64_t run, int64_t kvHead) {
    return attention.partials + (run * kvHeads + kvHead) * splits * partialFloats;
  };

  // A page's heads lie side by side, so reading one has the hardware fetch part of the next.
  workers.share(std::ssize(runs) * splits * kvHeads, [&](Tasks &tasks) {
    while (const auto index = tasks.next()) {
      const int64_t run = *index / kvHeads / splits, split = *index / kvHeads % splits;
      const AttentionTask task{attention, runs[run], *index % kvHeads};
      if (!isOneToken(task)) {
        attendTile(task, tasks.workspace());
        continue;
      }
      const int64_t first = task.firstKeyOf(0), keys = task.endKeyOf(0) - first;
      attendToken(task, first + keys * split / splits, first + keys * (split + 1) / splits,
                  splits > 1 ? partialsOf(run, task.kvHead) + split * partialFloats : nullptr,
                  tasks.workspace());
    }
  });
  for (int64_t run = 0; splits > 1 && run < std::ssize(runs); ++run)
    for (int64_t kvHead = 0; kvHead < kvHeads; ++kvHead)
      mergeSplits({attention, runs[run], kvHead}, partialsOf(run, kvHead), splits);
}

} // namespace llmc::cpu
