// A chart that fits in a line of text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

namespace llmc {

/// A bar for each value, from zero to the greatest.
inline std::string sparkline(std::span<const int64_t> values) {
  constexpr std::string_view kBars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const int64_t most = values.empty() ? 1 : std::max<int64_t>(1, std::ranges::max(values));
  std::string line;
  for (const int64_t value : values)
    line += kBars[std::max<int64_t>(0, value * std::ssize(kBars) - 1) / most];
  return line;
}

} // namespace llmc
