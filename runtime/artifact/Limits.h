// What an artifact may ask for. Each limit is well above real use, and together they keep every
// size that the runtime computes inside 63 bits.
#pragma once

#include <cstdint>

namespace llmc::limits {

inline constexpr int64_t kArtifactBytes = 256 << 20;

inline constexpr int64_t kVocabulary = 1 << 24;
inline constexpr int64_t kBatch = 1 << 16;
inline constexpr int64_t kPicks = 2 * kBatch;
/// Of a sequence, and of the tokens in a step.
inline constexpr int64_t kLength = 1 << 24;

/// Of one buffer, of all weights together, and of one stored tensor's elements.
inline constexpr int64_t kBytes = int64_t{1} << 46;
inline constexpr int64_t kWeightColumns = 1 << 24;
/// Of all weights together.
inline constexpr int64_t kWeightRows = 1 << 29;
inline constexpr int64_t kTensorRank = 8;
inline constexpr int64_t kStateGroups = 64;
/// Of one page in all states together.
inline constexpr int64_t kCachePageBytes = int64_t{1} << 34;

inline constexpr int64_t kStreams = 16;
inline constexpr int64_t kEvents = 1 << 20;
/// In one program, counting the longest variant of each dispatch.
inline constexpr int64_t kLaunches = 1 << 20;
/// As many words as fill a CUDA kernel's classic 4 KiB parameter block.
inline constexpr int64_t kArguments = 512;
inline constexpr int64_t kExtentTerms = 8;
/// Of an extent's multipliers and divisors.
inline constexpr int64_t kExtentFactor = int64_t{1} << 35;

} // namespace llmc::limits
