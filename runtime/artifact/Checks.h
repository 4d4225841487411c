// The parts of validateArtifact, and the words that they share.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

inline Status checkRange(std::string_view what, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most)
    return {};
  return fail("{} is {}; it must be from {} to {}", what, value, least, most);
}

template <typename Enum>
Status checkEnum(std::string_view what, Enum value, Enum last) {
  return checkRange(what, static_cast<int64_t>(value), 0, static_cast<int64_t>(last));
}

inline Status checkAxes(AxisSet axes, const Mesh &mesh) {
  return checkRange("the set of axes", axes, 0, mesh.allAxes());
}

template <typename Item>
Status checkIndex(std::string_view what, int64_t index, const std::vector<Item> &items) {
  if (index >= 0 && index < std::ssize(items))
    return {};
  return fail("there is no {} {} among {}", what, index, items.size());
}

/// Runs `check` on each item, and says which one failed.
template <typename Items, typename Check>
Status checkEach(std::string_view what, const Items &items, Check check) {
  for (size_t index = 0; index < items.size(); ++index)
    if (const Status status = check(items[index]); !status.ok())
      return status.within(fmt::format("{} {}", what, index));
  return {};
}

// Each of these relies on those before it.
Status checkWeights(const std::vector<Weight> &weights, const Mesh &mesh);
Status checkRoutines(const Artifact &artifact);
Status checkPrograms(const Artifact &artifact);
Status checkPlacement(const Artifact &artifact);

} // namespace llmc
