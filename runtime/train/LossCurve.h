// The losses of a run so far, and a page that draws them.
#pragma once

#include "runtime/base/Json.h"

namespace llmc {

/// A long run keeps the means of ever more steps, so its size is bounded.
class LossSeries {
public:
  struct Point {
    double step = 0, loss = 0; ///< Means.
    int64_t count = 0;
  };

  void add(int64_t step, double loss);
  std::span<const Point> points() const { return points_; }

  Json toJson() const;
  /// Empty for anything that toJson() did not write.
  static LossSeries fromJson(const Json &stored);

private:
  std::vector<Point> points_; ///< All but the last have the same count.
};

struct LossCurve {
  LossSeries training, heldOut;

  /// HTML that needs no other file, and runs no script.
  std::string page(const std::string &title) const;
  /// Whether a file that begins so is such a page.
  static bool isPage(std::string_view text);
};

} // namespace llmc
