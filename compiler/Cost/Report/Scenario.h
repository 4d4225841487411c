// The work that a cost report is about, and the device that does it.
#pragma once

#include "runtime/report/Datasheet.h"

#include <array>
#include <string>

namespace llmc::cost {

/// A batch of 2^32 sequences of 2^24 tokens still leaves 2^72 operations for each token.
using Count = unsigned __int128;
inline constexpr int64_t kMaxBatch = int64_t{1} << 32;

enum class Phase : uint8_t {
  Forward, ///< Whole sequences, with the head at every position.
  Prefill, ///< The same with the head at each sequence's last position.
  Decode,  ///< Each sequence's last token alone.
  Train,   ///< One optimizer step.
};
inline constexpr std::array<std::string_view, 4> kPhaseNames = {"forward", "prefill", "decode",
                                                                "train"};

/// Which pairs of tokens count as attention's work.
enum class Pairs : uint8_t { Causal, Half, Full };
inline constexpr std::array<std::string_view, 3> kPairsNames = {"causal", "half", "full"};

constexpr std::string_view nameOf(Phase phase) { return kPhaseNames[static_cast<int>(phase)]; }
constexpr std::string_view nameOf(Pairs pairs) { return kPairsNames[static_cast<int>(pairs)]; }

/// What joins the ranks of a mesh. Rates are of one rank, in one direction.
struct Interconnect {
  double bytesPerSecond = 0;
  double latency = 20e-6; ///< Of one collective, in seconds.
  int64_t ranksPerHost = 8;
  double networkBytesPerSecond = 50e9; ///< For a group that spans hosts: 400 Gbit/s.
};

/// A limit of 0 is unknown.
struct DeviceLimits {
  std::string name;
  Roofline roofline;
  int64_t memoryBytes = 0;
  Interconnect interconnect;
};

inline DeviceLimits limitsOf(const Datasheet &sheet, bool isF32) {
  return {std::string(sheet.name),
          sheet.roofline(isF32),
          sheet.usableBytes(),
          {1e9 * sheet.peerGigabytesPerSecond}};
}

/// The share of its roofline that a well-tuned step usually reaches.
inline constexpr double kUsualEfficiency = 0.6;

struct Scenario {
  Phase phase = Phase::Forward;
  int64_t batch = 1, length = 1;
  Pairs pairs = Pairs::Causal;
  DeviceLimits device;
  /// A measured time for the whole batch on so many devices, or 0.
  double stepSeconds = 0;
  int64_t devices = 1;
  double efficiency = kUsualEfficiency;

  Count tokens() const { return Count(batch) * (phase == Phase::Decode ? 1 : length); }
  /// Attention's work over the batch, at an even number of FLOPs for each pair that counts.
  /// A `window` of 0 is none.
  Count attentionFlops(int64_t flopsPerPair, int64_t window, Pairs counted) const;
  /// The rules by which FLOPs are counted, as a sentence.
  std::string convention() const;
};

} // namespace llmc::cost
