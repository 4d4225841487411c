#include "runtime/train/LossCurve.h"

#include "runtime/text/jinja/Strings.h"

#include <cmath>

namespace llmc {
namespace {

using Point = LossSeries::Point;

constexpr size_t kMostPoints = 1024;
constexpr std::string_view kPageStart = "<!doctype html>\n<!-- A loss curve by llmc -->\n";
constexpr double kWidth = 760, kHeight = 400, kLeft = 64, kRight = 740, kTop = 16, kBottom = 352;

Point merged(const Point &first, const Point &second) {
  const int64_t count = first.count + second.count;
  const double share = static_cast<double>(second.count) / static_cast<double>(count);
  return {std::lerp(first.step, second.step, share), std::lerp(first.loss, second.loss, share),
          count};
}

/// Ends and ticks at round numbers: 1, 2 or 5 times a power of ten.
class Axis {
public:
  Axis(double least, double most, double finestTick, double from, double to)
      : from_(from), to_(to) {
    const double rough = std::max((most - least) / 8, finestTick);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    tick_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    first_ = std::floor(least / tick_) * tick_;
    ticks_ = std::max<int64_t>(std::llround(std::ceil((most - first_) / tick_)), 1);
  }

  int64_t ticks() const { return ticks_; }
  double valueOf(int64_t tick) const { return first_ + static_cast<double>(tick) * tick_; }
  double place(double value) const {
    return std::lerp(from_, to_, (value - first_) / (valueOf(ticks_) - first_));
  }

private:
  double from_, to_, first_ = 0, tick_ = 1;
  int64_t ticks_ = 1;
};

std::string drawAxes(const Axis &steps, const Axis &losses) {
  std::string svg;
  for (int64_t tick = 0; tick <= losses.ticks(); ++tick)
    svg += fmt::format(R"(<path class="grid" d="M{0} {2:.1f}H{1}"/>)"
                       R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:.6g}</text>)",
                       kLeft, kRight, losses.place(losses.valueOf(tick)), kLeft - 8,
                       losses.valueOf(tick));
  for (int64_t tick = 0; tick <= steps.ticks(); ++tick)
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{:.0f}</text>)",
                       steps.place(steps.valueOf(tick)), kBottom + 20, steps.valueOf(tick));
  return svg + fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">step</text>)",
                           (kLeft + kRight) / 2, kHeight - 6);
}

std::string drawSeries(std::span<const Point> points, std::string_view name, const Axis &steps,
                       const Axis &losses) {
  constexpr size_t kMostDots = 64;
  std::string line, dots;
  for (const auto [step, loss, count] : points) {
    line += fmt::format("{:.1f},{:.1f} ", steps.place(step), losses.place(loss));
    if (points.size() <= kMostDots)
      dots += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {:.0f}: {:.4f}</title></circle>)",
          steps.place(step), losses.place(loss), step, loss);
  }
  return fmt::format(R"(<g class="{}"><polyline points="{}"/>{}</g>)", name, line, dots);
}

std::string describe(std::span<const Point> points, std::string_view name, std::string_view label) {
  if (points.empty())
    return "";
  const Point &best = *std::ranges::min_element(points, {}, &Point::loss);
  const int64_t count = points.front().count;
  return fmt::format(
      R"(<p><b class="{}">{}</b>: from {:.4f} to {:.4f}, and least at step {:.0f} with {:.4f}.{}</p>)",
      name, label, points.front().loss, points.back().loss, best.step, best.loss,
      count > 1 ? fmt::format(" Each point is the mean of {}.", count) : "");
}

} // namespace

void LossSeries::add(int64_t step, double loss) {
  if (points_.size() == kMostPoints && points_.back().count == points_.front().count) {
    for (size_t index = 0; index < kMostPoints / 2; ++index)
      points_[index] = merged(points_[2 * index], points_[2 * index + 1]);
    points_.resize(kMostPoints / 2);
  }
  const Point point{static_cast<double>(step), loss, 1};
  if (!points_.empty() && points_.back().count < points_.front().count)
    points_.back() = merged(points_.back(), point);
  else
    points_.push_back(point);
}

Json LossSeries::toJson() const {
  Json stored = Json::array();
  for (const auto [step, loss, count] : points_)
    stored.push_back({step, loss, count});
  return stored;
}

LossSeries LossSeries::fromJson(const Json &stored) {
  const auto isPoint = [](const Json &point) {
    return point.is_array() && point.size() == 3 &&
           std::ranges::all_of(point,
                               [](const Json &each) {
                                 return each.is_number() && std::abs(each.get<double>()) < 1e15;
                               }) &&
           point[2] >= 1;
  };
  LossSeries series;
  if (stored.is_array() && stored.size() <= kMostPoints && std::ranges::all_of(stored, isPoint))
    for (const Json &point : stored)
      series.points_.push_back(
          {point[0].get<double>(), point[1].get<double>(), point[2].get<int64_t>()});
  return series;
}

bool LossCurve::isPage(std::string_view text) { return text.starts_with(kPageStart); }

std::string LossCurve::page(const std::string &title) const {
  std::vector<Point> all(training.points().begin(), training.points().end());
  all.insert(all.end(), heldOut.points().begin(), heldOut.points().end());
  assert(!all.empty());
  const auto [first, last] = std::ranges::minmax(all, {}, &Point::step);
  const auto [least, most] = std::ranges::minmax(all, {}, &Point::loss);
  const Axis steps(first.step, last.step, 1, kLeft, kRight),
      losses(least.loss, most.loss, 1e-4, kBottom, kTop);
  return fmt::format(R"({0}<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Loss of {1}</title>
<style>
  :root {{ color-scheme: light dark; }}
  body {{ font: 15px system-ui, sans-serif; max-width: {2}px; margin: 2em auto; padding: 0 1em; }}
  h1 {{ font-size: 1.3em; overflow-wrap: anywhere; }}
  text, circle {{ fill: currentColor; font-size: 13px; }}
  polyline {{ fill: none; stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round; }}
  .grid {{ stroke: #8884; }}
  .training {{ color: #2f7ed8; }}
  .held-out {{ color: #d9730d; }}
</style>
<h1>Loss of {1}</h1>
{4}{5}
<svg viewBox="0 0 {2} {3}" role="img" aria-label="The loss at each step">{6}{7}{8}</svg>
</html>
)",
                     kPageStart, jinja::escapeHtml(jinja::Value(title)), kWidth, kHeight,
                     describe(training.points(), "training", "Training"),
                     describe(heldOut.points(), "held-out", "Held out"), drawAxes(steps, losses),
                     drawSeries(training.points(), "training", steps, losses),
                     drawSeries(heldOut.points(), "held-out", steps, losses));
}

} // namespace llmc
