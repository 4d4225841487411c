// The time that a chat template sees.
#pragma once

#include <chrono>
#include <ctime>
#include <functional>

namespace llmc {

/// What a clock on the wall shows. Like Python's `datetime.now()`, it has no zone.
using LocalTime = std::chrono::local_time<std::chrono::microseconds>;
using WallClock = std::function<LocalTime()>;

inline LocalTime localNow() {
  const auto now = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&seconds, &local);
  return LocalTime(now.time_since_epoch() + std::chrono::seconds(local.tm_gmtoff));
}

} // namespace llmc
