// Numbers as people read them.
#pragma once

#include <fmt/core.h>

#include <string>

namespace llmc {

/// Such as "124,439,808", for a count that is not negative.
template <typename Count>
std::string withCommas(Count count) {
  std::string digits = fmt::format("{}", count);
  for (auto place = std::ssize(digits) - 3; place > 0; place -= 3)
    digits.insert(place, ",");
  return digits;
}

/// Such as "512 B" or "14.96 GiB". A cost report's sizes pass 64 bits, so they may be floats.
template <typename Count>
std::string describeBytes(Count bytes) {
  auto size = static_cast<double>(bytes);
  if (size < 1024)
    return fmt::format("{:.0f} B", size);
  constexpr const char *kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB"};
  size_t unit = 0;
  for (size /= 1024; size >= 1024 && unit + 1 < std::size(kUnits); ++unit)
    size /= 1024;
  return fmt::format("{:.2f} {}", size, kUnits[unit]);
}

} // namespace llmc
