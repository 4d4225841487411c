// The slots of a mixture of experts, sorted by the expert that each chose.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>

namespace llmc::cpu {

struct SlotOrder {
  const int32_t *slots, *starts;
  std::span<const int32_t> busyExperts;

  /// In ascending order.
  const int32_t *slotsOf(int64_t expert) const { return slots + starts[expert]; }
  int64_t countOf(int64_t expert) const { return starts[expert + 1] - starts[expert]; }
};

/// The result lives in `storage`, which is [slotOrderSize(slotCount, experts)].
inline SlotOrder sortSlots(const int32_t *slotExperts, int64_t slotCount, int64_t experts,
                           int32_t *storage) {
  int32_t *slots = storage;
  int32_t *starts = slots + slotCount;
  int32_t *busy = starts + experts + 2;

  // Counts go two places up, so that placing the slots leaves each expert's start in its place.
  std::fill_n(starts, experts + 2, 0);
  for (int64_t slot = 0; slot < slotCount; ++slot)
    ++starts[slotExperts[slot] + 2];
  std::partial_sum(starts, starts + experts + 2, starts);
  for (int32_t slot = 0; slot < slotCount; ++slot)
    slots[starts[slotExperts[slot] + 1]++] = slot;

  size_t busyCount = 0;
  for (int32_t expert = 0; expert < experts; ++expert)
    if (starts[expert + 1] > starts[expert])
      busy[busyCount++] = expert;
  return {slots, starts, {busy, busyCount}};
}

} // namespace llmc::cpu
