#include "kernels/cpu/Limits.h"

#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/Limits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// As `prefetchBytes`, has the block read with a RepeatedFetch.
constexpr int64_t kRepeated = -1;

/// Reads `streams` equal parts of the block side by side. The result only keeps the loads alive.
float readBlock(const float *block, int64_t floats, int64_t streams, int64_t prefetchBytes) {
  constexpr int64_t kNearBytes = 1024;
  // An odd number of lines, or the streams would share the caches' sets.
  const int64_t length = floats / streams - kLineFloats;
  Floats seen = splat(0);
  const auto read = [&](const float *line) {
    if (prefetchBytes == kRepeated)
      RepeatedFetch<1>(line, 0, 1).advance();
    else if (prefetchBytes > kNearBytes)
      Prefetcher(line, prefetchBytes).fetch(1);
    else if (prefetchBytes > 0)
      __builtin_prefetch(reinterpret_cast<const char *>(line) + prefetchBytes);
    for (int64_t lane = 0; lane < kLineFloats; lane += kLanes)
      seen = hn::Or(seen, load(line + lane));
  };
  for (int64_t at = 0; at < length; at += kLineFloats)
    for (int64_t stream = 0; stream < streams; ++stream)
      read(block + stream * length + at);
  for (int64_t at = streams * length; at < floats; at += kLineFloats)
    read(block + at);
  return sumOf(seen);
}

/// Does `count` multiply-adds, in enough independent chains to fill the pipelines.
float multiplyAdd(int64_t count, float factor) {
  constexpr int kChains = 12;
  Floats chains[kChains];
  for (int chain = 0; chain < kChains; ++chain)
    chains[chain] = splat(static_cast<float>(chain));
  for (; count > 0; count -= kChains * kLanes) {
    HWY_UNROLL(12)
    for (Floats &chain : chains)
      chain = hn::MulAdd(chain, splat(factor), splat(factor));
  }
  float sum = 0;
  for (const Floats &chain : chains)
    sum += sumOf(chain);
  return sum;
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {
namespace {

HWY_EXPORT(readBlock);
HWY_EXPORT(multiplyAdd);

template <typename Body>
double tasksPerSecond(Workers &workers, int64_t taskCount, const Body &body) {
  const auto start = std::chrono::steady_clock::now();
  workers.share(taskCount, [&](Tasks &tasks) {
    while (const auto task = tasks.next())
      *tasks.workspace() = body(*task, tasks.workspace());
  });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(taskCount) / elapsed.count();
}

/// The best of many short rounds.
template <typename Body>
double bestTasksPerSecond(Workers &workers, const Body &body) {
  double best = 0;
  for (int round = 0; round < 50; ++round)
    best = std::max(best, tasksPerSecond(workers, int64_t{32} * workers.count(), body));
  return best;
}

} // namespace

double measureReadRate(std::span<const std::byte> memory, Workers &workers) {
  constexpr int64_t kBlockFloats = int64_t{64} * 1024, kBlockBytes = kBlockFloats * sizeof(float);
  // Short slices are seldom interrupted, and their upper quartile is not one lucky run.
  constexpr int kSlices = 8, kSamples = 2 * kSlices;
  const int64_t sliceBlocks = std::ssize(memory) / kBlockBytes / kSlices;
  // Processors differ in the pattern that they read fastest. The matmuls' own are among these.
  constexpr std::pair<int64_t, int64_t> kPatterns[] = {
      {1, 0},   {1, 4096}, {4, 0},    {4, 384},
      {4, 768}, {8, 512},  {8, 4096}, {1, HWY_STATIC_DISPATCH(kRepeated)}};
  // They take turns, so that a busy moment of the host costs each a few samples and none all.
  double rates[std::size(kPatterns)][kSamples];
  for (int sample = 0, turn = 0; sample < kSamples; ++sample)
    for (size_t pattern = 0; pattern < std::size(kPatterns); ++pattern, ++turn) {
      const auto *slice = reinterpret_cast<const float *>(memory.data()) +
                          turn % kSlices * sliceBlocks * kBlockFloats;
      rates[pattern][sample] = tasksPerSecond(workers, sliceBlocks, [&](int64_t block, float *) {
        return HWY_DYNAMIC_DISPATCH(readBlock)(slice + block * kBlockFloats, kBlockFloats,
                                               kPatterns[pattern].first, kPatterns[pattern].second);
      });
    }
  double best = 0;
  for (auto &ofPattern : rates) {
    std::ranges::sort(ofPattern);
    best = std::max(best, ofPattern[kSamples * 3 / 4]);
  }
  return best * kBlockBytes;
}

double measureFmaRate(Workers &workers) {
  constexpr int64_t kTaskFmas = int64_t{3} << 20;
  return 2 * kTaskFmas * bestTasksPerSecond(workers, [](int64_t, float *) {
           return HWY_DYNAMIC_DISPATCH(multiplyAdd)(kTaskFmas, 0.5F);
         });
}

double measureBf16Rate(Workers &workers) {
  constexpr int64_t kPairs = 128, kTilePairs = kPairs * kBf16TileSize, kTaskTiles = 64;
  constexpr int64_t kTileFmas = 2 * kTilePairs * kBf16TileSize;
  const Bf16Instructions &instructions = *workers.bf16.instructions;
  return 2 * kTaskTiles * kTileFmas * bestTasksPerSecond(workers, [&](int64_t, float *workspace) {
           auto *const factors = reinterpret_cast<Bf16Pair *>(workspace);
           std::memset(factors, 0x3f, kTilePairs * sizeof(Bf16Pair));
           float *const sums = workspace + kTilePairs;
           instructions.start();
           for (int64_t tile = 0; tile < kTaskTiles; ++tile)
             instructions.multiply({factors, factors, kPairs, sums, kBf16TileSize, false});
           instructions.stop();
           return *sums;
         });
}

} // namespace llmc::cpu
#endif
