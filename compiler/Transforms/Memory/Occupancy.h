// Which bytes of an arena are taken at which times.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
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
  explicit Occupancy(int64_t times) : times_(times) {}

  void take(Interval time, Interval bytes) { take(root_, {0, times_}, time, bytes); }
  /// Appends ranges that cover just the bytes that are taken at any moment of `time`.
  void collect(Interval time, std::vector<Interval> &taken) const {
    collect(root_.get(), {0, times_}, time, taken);
  }

private:
  using Ranges = std::map<int64_t, int64_t>; ///< Ends by beginnings. No two touch.
  struct Node {
    Ranges throughout; ///< Taken for all of the node's time, and not for all of its parent's.
    Ranges sometime;   ///< Those, and those of all nodes below.
    std::array<std::unique_ptr<Node>, 2> halves; ///< Null while nothing is taken there.
  };

  static void take(std::unique_ptr<Node> &node, Interval span, Interval time, Interval bytes);
  static void collect(const Node *node, Interval span, Interval time, std::vector<Interval> &taken);

  int64_t times_;
  std::unique_ptr<Node> root_;
};

} // namespace llmc
