#include "kernels/cpu/Limits.h"

#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/Limits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// Reads `streams` equal parts of the block side by side. The result only keeps the loads alive.
float readBlock(const float *block, int64_t floats, int64_t streams, int64_t prefetchBytes) {
  constexpr int64_t kNearBytes = 1024;
  // An odd number of lines, or the streams would share the caches' sets.
  const int64_t length = floats / streams - kLineFloats;
  Floats seen = splat(0);
  const auto read = [&](const float *line) {
    if (prefetchBytes > kNearBytes)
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
      *tasks.workspace() = body(*task);
  });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(taskCount) / elapsed.count();
}

} // namespace

double measureReadRate(std::span<const std::byte> memory, Workers &workers) {
  constexpr int64_t kBlockFloats = int64_t{64} * 1024, kBlockBytes = kBlockFloats * sizeof(float);
  // Short slices are seldom interrupted, and their upper quartile is not one lucky run.
  constexpr int kSlices = 8, kSamples = 2 * kSlices;
  const int64_t sliceBlocks = std::ssize(memory) / kBlockBytes / kSlices;
  double best = 0;
  // Processors differ in the pattern that they read fastest. The matmuls' own is among these.
  constexpr std::pair<int64_t, int64_t> kPatterns[] = {{1, 0},   {1, 4096}, {4, 0},
                                                       {4, 768}, {8, 512},  {8, 4096}};
  for (const auto &[streams, prefetchBytes] : kPatterns) {
    double rates[kSamples];
    for (int sample = 0; sample < kSamples; ++sample) {
      const auto *slice = reinterpret_cast<const float *>(memory.data()) +
                          sample % kSlices * sliceBlocks * kBlockFloats;
      rates[sample] = tasksPerSecond(workers, sliceBlocks, [&](int64_t block) {
        return HWY_DYNAMIC_DISPATCH(readBlock)(slice + block * kBlockFloats, kBlockFloats, streams,
                                               prefetchBytes);
      });
    }
    std::ranges::sort(rates);
    best = std::max(best, rates[kSamples * 3 / 4]);
  }
  return best * kBlockBytes;
}

double measureFmaRate(Workers &workers) {
  constexpr int64_t kTaskFmas = int64_t{3} << 20;
  const auto compute = [](int64_t) { return HWY_DYNAMIC_DISPATCH(multiplyAdd)(kTaskFmas, 0.5F); };
  double best = 0;
  for (int round = 0; round < 50; ++round)
    best = std::max(best, tasksPerSecond(workers, int64_t{32} * workers.count(), compute));
  return best * 2 * kTaskFmas;
}

} // namespace llmc::cpu
#endif
