// What an artifact tells `llmc inspect` and `llmc tune`. No step depends on it.
#pragma once

#include "kernels/abi/Collective.h"

#include <string>

namespace llmc {

/// One decision of a fusion pass, for `llmc inspect`. Equal layers share a note.
struct FusionNote {
  std::string kind;  ///< Such as "rope" or "swiglu".
  std::string scope; ///< Such as "layers.*.attention".
  bool fused = false;
  std::string detail; ///< What it joined, or why it did not.
  bool operator==(const FusionNote &) const = default;
};

inline constexpr char kLatentAttention[] = "latent attention";

/// What a routine exchanges between ranks, and why. For reports alone.
struct CollectiveNote {
  int32_t routine = 0;
  CollectiveKind kind = CollectiveKind::AllReduce;
  AxisSet axes = 0;
  int64_t bytesPerRow = 0; ///< As collectiveBytes() counts them.
  std::string cause;
  bool operator==(const CollectiveNote &) const = default;
};

/// A problem whose planner left choices open, for `llmc tune`.
struct TunableProblem {
  std::string text; ///< As kernels/tuning/ProblemText.h spells it.
  int64_t maxRows = 1;
  bool tuned = false; ///< The compile found measured choices for it.
  bool operator==(const TunableProblem &) const = default;
};

/// `direction` is as Program::direction() gives it.
constexpr const char *causeOfSend(int direction) {
  return direction > 0 ? "the next stage needs it" : "the stage before needs it";
}

} // namespace llmc
