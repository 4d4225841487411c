// Cuts attention into tasks, and merges the results where a context was split.
#include "kernels/cpu/AttentionTask.h"
#include "kernels/cpu/Kernels.h"

#include <cmath>
#include <numeric>

namespace llmc::cpu {
namespace {

/// Fewer queries would leave too many of a tile's lanes empty.
constexpr int64_t kLeastTileQueries = 40;
static_assert(kLeastTileQueries <= kMaxStreamedQueries);

void clearRows(const AttentionArguments &attention, int64_t begin, int64_t end) {
  const int64_t rowFloats = attention.heads * attention.headDim;
  std::fill(attention.output + begin * rowFloats, attention.output + end * rowFloats, 0.0F);
}

/// Also clears the padding rows. A sequence's runs go from last to first, the longest work first.
std::span<const QueryRun> listRuns(const AttentionArguments &attention) {
  const auto group = static_cast<int32_t>(attention.heads / attention.kvHeads);
  QueryRun *next = attention.runs;
  if (attention.picked) {
    for (int32_t row = 0; row < attention.rows; ++row) {
      const int32_t token = attention.starts[row];
      const int32_t *slot = attention.batchSlots + token;
      const bool follows = row > 0 && attention.starts[row - 1] + 1 == token && slot[-1] == *slot;
      if (*slot < 0)
        clearRows(attention, row, row + 1);
      else if (follows && next[-1].queries + group <= kTileQueries)
        next[-1].queries += group;
      else
        *next++ = {row, 0, group};
    }
    return {attention.runs, next};
  }
  for (int64_t sequence = 0; sequence < attention.sequences; ++sequence) {
    const int32_t first = attention.starts[sequence];
    const int32_t tokens = attention.starts[sequence + 1] - first, queries = tokens * group;
    if (tokens > 0 && attention.batchSlots[first] < 0) {
      clearRows(attention, first, first + tokens);
      continue;
    }
    const int32_t step = tokens > 1 ? kTileQueries : group;
    for (int32_t query = roundUp(queries, step) - step; query >= 0; query -= step)
      *next++ = {first, query, std::min(step, queries - query)};
  }
  clearRows(attention, attention.starts[attention.sequences], attention.rows);
  return {attention.runs, next};
}

/// How the work of each run is cut into tasks.
struct Cuts {
  int64_t queries;    ///< The most in a run.
  int64_t joined = 1; ///< KV heads in a task.
  int64_t splits = 1; ///< Parts of the context.
};

Cuts chooseCuts(const AttentionArguments &attention, std::span<const QueryRun> runs,
                int64_t threads) {
  constexpr int64_t kTasksPerThread = 3, kLeastKeys = 32, kAmpleKeys = 256;
  constexpr int64_t kMostJoinedBytes = int64_t{16} * 1024;
  Cuts cuts{std::ranges::max(runs, {}, &QueryRun::queries).queries};
  int64_t longest = 0;
  for (const QueryRun &run : runs) {
    const KeyRange keys = AttentionTask{attention, run, 0}.visibleKeys();
    longest = std::max(longest, keys.end - keys.begin);
  }
  const int64_t heads = std::ssize(runs) * attention.kvHeads;
  const int64_t room = mostPartials(attention.rows, attention.heads / attention.kvHeads);
  const int64_t mostSplits = std::max<int64_t>(
      std::min(longest / (kLeastKeys + cuts.queries), room / (heads * cuts.queries)), 1);

  // A page's heads lie side by side, and a core reads them a third faster together than in turn.
  const int64_t pageBytes = AttentionTask{attention, runs[0], 0}.pageBytes();
  for (int64_t joined = 2; joined * cuts.queries < kLeastTileQueries; ++joined)
    if (attention.kvHeads % joined == 0 && joined * pageBytes <= kMostJoinedBytes &&
        heads / joined * mostSplits >= threads)
      cuts.joined = joined;

  // A short context is cut only as far as gives each thread the same number of tasks.
  const int64_t tasks = heads / cuts.joined, even = threads / std::gcd(threads, tasks);
  if (threads > 1 && tasks < kTasksPerThread * threads) {
    const int64_t ample = std::min(ceilDiv(kTasksPerThread * threads, tasks), longest / kAmpleKeys);
    const int64_t least = std::min(even, ceilDiv(kTasksPerThread * threads, tasks));
    cuts.splits = std::min(std::max(ample / least * least, least), mostSplits);
  }
  return cuts;
}

/// The cuts fall between pages.
KeyRange splitOf(const KeyRange &keys, int64_t split, int64_t splits) {
  const auto cut = [&](int64_t part) {
    const int64_t key = keys.begin + (keys.end - keys.begin) * part / splits;
    return part == splits ? key : std::max(key / kPageSize * kPageSize, keys.begin);
  };
  return {cut(split), cut(split + 1)};
}

void mergeSplits(const AttentionTask &task, const float *partials, int64_t splits,
                 int64_t splitStride) {
  const int64_t headDim = task.arguments.headDim;
  for (int64_t query = 0; query < task.run.queries; ++query, partials += headDim + 2) {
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
  const Cuts cuts = chooseCuts(attention, runs, workers.count());
  const int64_t splits = cuts.splits, kvHeads = attention.kvHeads, parts = kvHeads / cuts.joined;
  const int64_t queryFloats = attention.headDim + 2;
  const int64_t splitFloats = kvHeads * cuts.queries * queryFloats;
  const auto partialsOf = [&](int64_t run, int64_t kvHead) {
    return attention.partials + run * splits * splitFloats +
           kvHead * runs[run].queries * queryFloats;
  };

  workers.share(std::ssize(runs) * splits * parts, [&](Tasks &tasks) {
    while (const auto index = tasks.next()) {
      const int64_t run = *index / parts / splits, split = *index / parts % splits;
      const AttentionTask task{attention, runs[run], *index % parts * cuts.joined};
      KeyRange keys = splitOf(task.visibleKeys(), split, splits);
      if (splits > 1)
        keys.partials = partialsOf(run, task.kvHead) + split * splitFloats;
      if (task.run.queries >= kLeastTileQueries && task.run.queries <= kTileQueries)
        attendTile(task, keys, tasks.workspace());
      else
        attendStreamed(task, cuts.joined, keys, tasks.workspace());
    }
  });
  if (splits == 1)
    return;
  constexpr int64_t kLeastMergedFloats = 8192;
  workers.split(std::ssize(runs) * kvHeads,
                ceilDiv(kLeastMergedFloats, splits * cuts.queries * queryFloats),
                [&](int64_t begin, int64_t end) {
                  for (int64_t index = begin; index < end; ++index)
                    mergeSplits({attention, runs[index / kvHeads], index % kvHeads},
                                partialsOf(index / kvHeads, index % kvHeads), splits, splitFloats);
                });
}

} // namespace llmc::cpu
