// The assignments of a mixture of experts, sorted by the expert that each chose.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>

namespace llmc::cpu {

struct AssignmentOrder {
  const int32_t *assignments, *starts;
  std::span<const int32_t> busyExperts;

  /// In ascending order.
  const int32_t *assignmentsOf(int64_t expert) const { return assignments + starts[expert]; }
  int64_t countOf(int64_t expert) const { return starts[expert + 1] - starts[expert]; }
};

/// An assignment to expert -1 is another rank's, and no expert gets it.
/// The result lives in `storage`, which is [assignmentOrderSize(assignmentCount, experts)].
inline AssignmentOrder sortAssignments(const int32_t *assignmentExperts, int64_t assignmentCount,
                                       int64_t experts, int32_t *storage) {
  int32_t *assignments = storage;
  int32_t *starts = assignments + assignmentCount;
  int32_t *busy = starts + experts + 2;

  // Counts go two places up, so that placing the assignments leaves each expert's start in its
  // place.
  std::fill_n(starts, experts + 2, 0);
  for (int64_t assignment = 0; assignment < assignmentCount; ++assignment)
    ++starts[assignmentExperts[assignment] + 2];
  std::partial_sum(starts, starts + experts + 2, starts);
  for (int32_t assignment = 0; assignment < assignmentCount; ++assignment)
    assignments[starts[assignmentExperts[assignment] + 1]++] = assignment;

  size_t busyCount = 0;
  for (int32_t expert = 0; expert < experts; ++expert)
    if (starts[expert + 1] > starts[expert])
      busy[busyCount++] = expert;
  return {assignments, starts, {busy, busyCount}};
}

} // namespace llmc::cpu
