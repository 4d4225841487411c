#include "compiler/Cost/Report/Charts.h"

#include "runtime/base/Printable.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <cmath>

namespace llmc::cost {
namespace {

// The edges of the plot within the picture.
constexpr double kLeft = 76, kRight = 940, kTop = 14, kBottom = 270;

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     escapeHtml(text));
}

std::string levelAt(double y, std::string_view text) {
  return fmt::format("<path class='grid' d='M{} {:.1f}H{}'/>", kLeft, y, kRight) +
         label(kLeft - 8, y + 4, "end", text);
}

std::string picture(std::string_view description, double height, const std::string &marks) {
  return fmt::format("<svg viewBox='0 0 980 {}' role='img' aria-label='{}'>\n{}</svg>\n", height,
                     description, marks);
}

std::string box(std::string_view kind, double x, double y, double width, double height,
                std::string_view title) {
  return fmt::format(
      "<rect class='{}' x='{:.2f}' y='{}' width='{:.2f}' height='{}'><title>{}</title>"
      "</rect>\n",
      kind, x, y, width, height, escapeHtml(title));
}

/// Whole decades that hold a range with some room, from one edge of the plot to the other.
struct LogAxis {
  int first, last;
  double start, end;

  LogAxis(double least, double most, double start, double end)
      : first(std::floor(std::log10(least / 1.5))), last(std::ceil(std::log10(most * 1.5))),
        start(start), end(end) {}

  double place(double value) const {
    return start + (end - start) * (std::log10(value) - first) / (last - first);
  }
};

} // namespace

std::string escapeHtml(std::string_view text) {
  std::string escaped;
  llvm::raw_string_ostream stream(escaped);
  llvm::printHTMLEscaped(printable(text), stream);
  return escaped;
}

std::string drawStack(std::string_view description, const std::vector<Portion> &portions,
                      double limit, std::string_view limitName) {
  constexpr double kWidth = 978, kHeight = 34;
  double total = 0;
  for (const Portion &portion : portions)
    total += portion.amount;
  const double scale = kWidth / std::max(total, limit), top = limit > 0 ? 22 : 0;
  std::string marks = box("room", 0, top, limit * scale, kHeight, limitName);
  double left = 0;
  for (const auto [index, portion] : llvm::enumerate(portions)) {
    const double width = portion.amount * scale;
    marks += box(fmt::format("p{}", index), std::exchange(left, left + width), top, width, kHeight,
                 portion.name);
  }
  if (const double x = limit * scale; limit > 0) {
    const bool isLeft = x < kWidth / 2;
    marks += fmt::format("<path class='roof' d='M{:.1f} 4V{}'/>", x, top + kHeight + 6) +
             label(x + (isLeft ? 6 : -6), 15, isLeft ? "start" : "end", limitName);
  }
  return picture(description, top + kHeight + 8, marks);
}

std::string drawLayers(const Report &report, Measure measure) {
  const bool isTime = measure == Measure::RooflineTime;
  const auto sizeOf = [&](const Cost &cost) {
    return isTime ? cost.seconds : static_cast<double>(cost.model());
  };
  const auto amountOf = [&](const LayerGroup &group, const Cost &cost) {
    return sizeOf(cost) * static_cast<double>(group.numbers.size());
  };
  const auto describe = isTime ? describeSeconds : withPrefix;
  // The first layer's time often differs by less than would show.
  constexpr double kUnseen = 0.01;
  const std::vector<LayerGroup> groups =
      groupEqualLayers(report, [&](const Cost &one, const Cost &other) {
        return std::abs(sizeOf(one) - sizeOf(other)) <= (isTime ? kUnseen * sizeOf(one) : 0);
      });
  double most = 0;
  for (const LayerGroup &group : groups)
    most = std::max(most, amountOf(group, sum(group.first->parts)));
  if (most == 0)
    return "";

  constexpr double kStart = 170, kEnd = 800, kPitch = 28, kThickness = 20;
  std::string marks;
  double top = 4;
  for (const LayerGroup &group : groups) {
    double left = kStart;
    for (const auto &[part, cost] : group.first->parts) {
      const double amount = amountOf(group, cost), width = amount / most * (kEnd - kStart);
      marks += box(nameOf(part), std::exchange(left, left + width), top, width, kThickness,
                   fmt::format("{}, {}: {}", group.name(), nameOf(part), describe(amount)));
    }
    const double amount = amountOf(group, sum(group.first->parts));
    std::string figure = amount > 0 ? describe(amount) : "0";
    if (const size_t count = group.numbers.size(); count > 1)
      figure += fmt::format(" = {} x {}", count, describe(amount / static_cast<double>(count)));
    marks += label(kStart - 8, top + 14, "end", group.name()) +
             label(left + 8, top + 14, "start", figure);
    top += kPitch;
  }
  return picture(isTime ? "Roofline time by layer" : "Model FLOPs by layer", top, marks);
}

std::string drawRoofline(const Report &report) {
  const auto [peak, bandwidth] = report.scenario.device.roofline;
  const double ridge = peak / bandwidth;
  Parts parts = report.parts();
  std::erase_if(parts, [](const auto &entry) { return entry.second.timedFlops == 0; });
  double least = ridge / 10, most = ridge, slowest = peak;
  for (const auto &[part, cost] : parts) {
    least = std::min(least, cost.intensity());
    most = std::max(most, cost.intensity());
    slowest = std::min(slowest, cost.timedFlops / cost.seconds);
  }
  const LogAxis x(least, most, kLeft, kRight);
  const double leftRoof = std::pow(10, x.first) * bandwidth;
  const LogAxis y(std::min(slowest, leftRoof), peak, kBottom, kTop);

  std::string marks;
  for (int power = y.first; power <= y.last; ++power)
    marks += levelAt(y.place(std::pow(10, power)), withPrefix(std::pow(10, power)));
  for (int power = x.first; power <= x.last; ++power) {
    const double at = x.place(std::pow(10, power));
    marks += fmt::format("<path class='grid' d='M{:.1f} {}V{}'/>", at, kTop, kBottom) +
             label(at, kBottom + 18, "middle", fmt::format("{:g}", std::pow(10, power)));
  }
  marks += label((kLeft + kRight) / 2, kBottom + 38, "middle", "FLOPs per byte moved");
  marks += fmt::format("<path class='roof' d='M{} {:.1f}L{:.1f} {:.1f}H{}'/>\n", kLeft,
                       y.place(leftRoof), x.place(ridge), y.place(peak), kRight);
  marks += label(x.place(ridge) - 10, y.place(peak) - 8, "end",
                 fmt::format("ridge at {} FLOPs per byte", withPrefix(ridge)));
  // Parts often coincide, so each dot is smaller than the one below it.
  double radius = 3.5 + 1.5 * std::ssize(parts);
  for (const auto &[part, cost] : parts) {
    const double rate = cost.timedFlops / cost.seconds;
    marks += fmt::format("<circle class='{0}' cx='{1:.1f}' cy='{2:.1f}' r='{3}'><title>{0}: {4} "
                         "FLOPs per byte, {5}FLOP/s</title></circle>\n",
                         nameOf(part), x.place(cost.intensity()), y.place(rate), radius,
                         withPrefix(cost.intensity()), withPrefix(rate));
    radius -= 1.5;
  }
  return picture("Roofline plot", kBottom + 46, marks);
}

} // namespace llmc::cost
