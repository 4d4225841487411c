// The HTML page's charts, as inline SVG. A part's marks have its name as their CSS class.
#pragma once

#include "compiler/Cost/Report/Summary.h"

namespace llmc::cost {

enum class Measure : uint8_t { ModelFlops, RooflineTime };

/// One bar of the portions, whose classes are p0, p1 and so on. A line marks `limit` unless it is
/// 0.
std::string drawStack(std::string_view description, const std::vector<Portion> &portions,
                      double limit, std::string_view limitName);
/// A bar for each group of equal layers, stacked by part.
std::string drawLayers(const Report &report, Measure measure);
/// Each part with matrix work, under the device's two limits, which must be known.
std::string drawRoofline(const Report &report);

std::string escapeHtml(std::string_view text);

} // namespace llmc::cost
