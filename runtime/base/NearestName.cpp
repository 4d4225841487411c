#include "runtime/base/NearestName.h"

#include <algorithm>

namespace llmc {
namespace {

constexpr size_t kMaxEdits = 4;

/// Whether Levenshtein's distance is at most `edits`. So few are allowed that trying each is
/// quicker than filling the usual table, and the time is linear in the names' length.
bool isWithin(std::string_view left, std::string_view right, size_t edits) {
  const size_t same = std::ranges::mismatch(left, right).in1 - left.begin();
  left.remove_prefix(same);
  right.remove_prefix(same);
  if (left.empty() || right.empty())
    return left.size() + right.size() <= edits;
  return edits > 0 &&
         (isWithin(left.substr(1), right.substr(1), edits - 1) ||
          isWithin(left.substr(1), right, edits - 1) || isWithin(left, right.substr(1), edits - 1));
}

} // namespace

std::optional<std::string_view> nearestName(std::string_view name,
                                            std::span<const std::string_view> candidates) {
  for (size_t edits = 0; edits <= std::min(kMaxEdits, name.size() / 3); ++edits)
    for (const std::string_view candidate : candidates)
      if (isWithin(name, candidate, edits))
        return candidate;
  return std::nullopt;
}

} // namespace llmc
