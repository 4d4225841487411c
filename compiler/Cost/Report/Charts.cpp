#include "compiler/Cost/Report/Charts.h"

#include "compiler/Cost/Report/Summary.h"

#include "runtime/base/Printable.h"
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

std::string picture(std::string_view description, const std::string &marks) {
  return fmt::format("<svg viewBox='0 0 980 316' role='img' aria-label='{}'>\n{}</svg>\n",
                     description, marks);
}

/// The least of 1, 2 or 5 times a power of ten that reaches `amount`.
double roundStep(double amount) {
  const double power = std::pow(10, std::floor(std::log10(amount)));
  for (const double factor : {1, 2, 5})
    if (factor * power >= amount)
      return factor * power;
  return 10 * power;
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

std::string drawLayers(const Report &report, Measure measure) {
  const bool isTime = measure == Measure::RooflineTime;
  const auto amountOf = [&](const Cost &cost) {
    return isTime ? cost.seconds : static_cast<double>(cost.model());
  };
  const auto describe = isTime ? describeSeconds : withPrefix;
  double most = 0;
  for (const Layer &layer : report.layers)
    most = std::max(most, amountOf(sum(layer.parts)));
  if (most == 0)
    return "";

  const double step = roundStep(most / 5);
  const int steps = std::ceil(most / step);
  const double scale = (kBottom - kTop) / (steps * step);
  std::string marks;
  for (int index = 0; index <= steps; ++index)
    marks += levelAt(kBottom - index * step * scale, index > 0 ? describe(index * step) : "0");

  constexpr double kLabelRoom = 56;
  const double pitch = (kRight - kLeft) / std::ssize(report.layers);
  const int64_t labelStride = std::max(1.0, roundStep(32 / pitch));
  double middle = kLeft + pitch / 2;
  for (const Layer &layer : report.layers) {
    double top = kBottom;
    for (const auto &[part, cost] : layer.parts) {
      const double height = amountOf(cost) * scale;
      top -= height;
      marks += fmt::format("<rect class='{0}' x='{1:.2f}' y='{2:.2f}' width='{3:.2f}' "
                           "height='{4:.2f}'><title>{5}, {0}: {6}</title></rect>\n",
                           nameOf(part), middle - 0.42 * pitch, top, 0.84 * pitch, height,
                           escapeHtml(layer.name), describe(amountOf(cost)));
    }
    // Where bars are narrow, names go on a line below the numbers.
    if (!layer.number)
      marks += label(middle, kBottom + (pitch < kLabelRoom ? 34 : 18), "middle", layer.name);
    else if (*layer.number % labelStride == 0)
      marks += label(middle, kBottom + 18, "middle", std::to_string(*layer.number));
    middle += pitch;
  }
  return picture(isTime ? "Roofline time by layer" : "Model FLOPs by layer", marks);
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
  return picture("Roofline plot", marks);
}

} // namespace llmc::cost
