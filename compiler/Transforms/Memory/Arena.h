// Gives buffers offsets, so that two share bytes only if streams and events order their uses.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace llmc {

/// The commands of a program, numbered in the order in which they are issued, with a vector clock
/// for each.
class CommandOrder {
public:
  explicit CommandOrder(int64_t streams);

  // Each adds a command, and returns its number.
  int64_t work(int64_t stream);
  int64_t record(int64_t stream, int64_t event);
  int64_t wait(int64_t stream, int64_t event);

  int64_t size() const { return std::ssize(streams_); }
  int64_t streamOf(int64_t command) const { return streams_[command]; }
  /// The commands of `stream` with a number below this are over when `command` starts.
  int64_t overAt(int64_t command, int64_t stream) const { return clocks_[command][stream]; }
  bool precedes(int64_t earlier, int64_t later) const {
    return earlier < overAt(later, streamOf(earlier));
  }
  /// The first command of `stream` that all of `commands` precede, or size().
  int64_t firstAfter(const std::vector<int64_t> &commands, int64_t stream) const;

private:
  using Clock = std::vector<int64_t>; ///< By stream.

  std::vector<Clock> current_;                 ///< By stream.
  std::vector<std::vector<int64_t>> commands_; ///< By stream.
  std::vector<int64_t> streams_;               ///< By command.
  std::vector<Clock> clocks_;                  ///< By command.
  std::map<int64_t, Clock> events_;
};

struct ArenaBuffer {
  int64_t bytes = 0;
  std::vector<int64_t> uses; ///< Commands, in ascending order.
};

struct ArenaPlan {
  std::vector<int64_t> offsets; ///< By buffer.
  int64_t bytes = 0;
  int64_t rangesCompared = 0; ///< The work that planning took.
};

/// The largest buffer first, each at the lowest offset that is free.
ArenaPlan planArena(const CommandOrder &order, const std::vector<ArenaBuffer> &buffers);

} // namespace llmc
