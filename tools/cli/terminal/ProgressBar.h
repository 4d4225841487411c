// A one-line progress bar on stderr. It shows only on a terminal, and only once work is slow.
#pragma once

#include "runtime/base/Stopwatch.h"

#include <cstdint>
#include <string>

namespace llmc {

class ProgressBar {
public:
  enum class Unit : uint8_t { Items, Bytes };

  ProgressBar(std::string label, Unit unit);
  ProgressBar(const ProgressBar &) = delete;
  ProgressBar &operator=(const ProgressBar &) = delete;
  ~ProgressBar() { clear(); }

  bool onTerminal() const { return onTerminal_; }
  /// Cheap enough to call at every step. A `total` of 0 is unknown: only the count shows.
  void update(int64_t done, int64_t total, std::string_view detail = {});
  /// Work that was done before the bar began does not count towards its speed.
  void startFrom(int64_t done) { doneBefore_ = done; }
  /// Erases the bar, so that other output can take its line. The next update draws it again.
  void clear();

private:
  std::string label_;
  Unit unit_;
  bool onTerminal_;
  bool visible_ = false;
  int64_t doneBefore_ = 0;
  Stopwatch sinceStart_, sinceDrawing_;
};

} // namespace llmc
