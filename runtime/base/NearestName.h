// Finds what a mistyped name may have meant.
#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace llmc {

/// The first of the `candidates` that the fewest edits of single bytes make of `name`. Nothing if
/// that takes more than 4 edits, or changes more than a third of the name.
std::optional<std::string_view> nearestName(std::string_view name,
                                            std::span<const std::string_view> candidates);

} // namespace llmc
