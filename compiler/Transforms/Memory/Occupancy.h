// Which bytes of an arena are taken at which times.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <vector>

namespace llmc {

/// [begin, end), of bytes or of times.
struct Interval {
  int64_t begin = 0, end = 0;
  auto operator<=>(const Interval &) const = default;
};

/// A tree over time. Its nodes join the byte ranges that touch, so an answer stays short even when
/// thousands of buffers are live together, as those that a backward pass needs are.
class Occupancy {
public:
  explicit Occupancy(int64_t times)
      : leaves_(static_cast<int64_t>(std::bit_ceil<uint64_t>(times))), nodes_(2 * leaves_) {}

  void take(Interval time, Interval bytes) { take(1, {0, leaves_}, time, bytes); }
  /// Appends ranges that cover just the bytes that are taken at any moment of `time`.
  void collect(Interval time, std::vector<Interval> &taken) const {
    collect(1, {0, leaves_}, time, taken);
  }

private:
  using Ranges = std::map<int64_t, int64_t>; ///< Ends by beginnings. No two touch.
  struct Node {
    Ranges throughout; ///< Taken for all of the node's time, and not for all of its parent's.
    Ranges sometime;   ///< Those, and those of all nodes below.
  };

  void take(size_t node, Interval span, Interval time, Interval bytes);
  void collect(size_t node, Interval span, Interval time, std::vector<Interval> &taken) const;

  int64_t leaves_;
  std::vector<Node> nodes_; ///< The children of n are 2n and 2n + 1.
};

} // namespace llmc
