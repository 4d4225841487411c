#include "runtime/engine/StepCosts.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace llmc {

void StepCosts::record(int64_t tokens, double seconds) {
  age();
  const bool followsAnother = std::exchange(lastTokens_, tokens) != tokens;
  const double cost = std::max(seconds, 1e-9) / pace_;
  // A step is often interrupted, or has to prepare its bucket, and it is never too fast. So a width
  // starts from the least of its first samples, and no later one counts for much.
  if (!known_.contains(tokens)) {
    if (const auto [first, isNew] = seenOnce_.try_emplace(tokens, Width{cost, 1}); isNew)
      return;
    known_.insert(seenOnce_.extract(tokens));
  }
  constexpr int64_t kFirstSamples = 4;
  Width &width = known_.at(tokens);
  width.lastStep = steps_;
  if (++width.samples <= kFirstSamples) {
    width.cost = std::min(width.cost, cost);
    return;
  }
  const double surprise = std::clamp(cost / width.cost, 0.7, 1.4);
  pace_ *= std::pow(surprise, 0.25);
  if (followsAnother)
    width.cost *= std::pow(surprise, 0.15);
}

void StepCosts::recordPrompts(int64_t tokens, double seconds) {
  constexpr double kKept = 0.9;
  promptTokens_ = kKept * promptTokens_ + static_cast<double>(tokens);
  promptSeconds_ = kKept * promptSeconds_ + seconds;
}

void StepCosts::age() {
  constexpr int64_t kMemorySteps = 256;
  if (++steps_ % kMemorySteps == 0)
    std::erase_if(known_,
                  [&](const auto &entry) { return entry.second.lastStep < steps_ - kMemorySteps; });
}

double StepCosts::estimate(int64_t tokens) const {
  const auto above = known_.upper_bound(tokens);
  if (above == known_.begin())
    return 0;
  const auto &[near, nearWidth] = *std::prev(above);
  const auto &[far, farWidth] = above == known_.end() ? *known_.begin() : *above;
  constexpr double kHopedShare = 0.1; // Of a token's cost, for each one more.
  const double slope = far == near
                           ? kHopedShare * nearWidth.cost / static_cast<double>(near)
                           : (farWidth.cost - nearWidth.cost) / static_cast<double>(far - near);
  return pace_ * (nearWidth.cost + std::max(slope, 0.0) * static_cast<double>(tokens - near));
}

} // namespace llmc
