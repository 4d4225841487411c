#include "compiler/Cost/Report/Charts.h"
#include "compiler/Cost/Report/Summary.h"
#include "runtime/base/Quantities.h"

namespace llmc::cost {
namespace {

/// The parts' colours are Okabe and Ito's, which colour-blind readers can tell apart.
constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --rule: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 980px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; overflow-wrap: anywhere; }
h2 { font-size: 1.1em; margin: 1.8em 0 .5em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: .25em .6em; border-bottom: 1px solid var(--rule); text-align: left; }
th, td:first-child, .number { white-space: nowrap; vertical-align: top; }
.number { text-align: right; }
.detail { opacity: .75; }
.detail td:first-child { padding-left: 1.8em; }
svg { width: 100%; min-width: 640px; }
text { font-size: 12px; fill: currentColor; }
circle { stroke: Canvas; }
.grid { stroke: var(--rule); }
.roof { stroke: currentColor; stroke-width: 2; fill: none; }
.legend span { display: inline-block; margin-right: 1.2em; }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .4em; }
rect, circle, .legend i { fill: var(--part); background: var(--part); }
.embedding { --part: #f0e442; } .projections { --part: #0072b2; } .attention { --part: #e69f00; }
.mlp { --part: #009e73; } .router { --part: #d55e00; } .experts { --part: #56b4e9; }
.head { --part: #cc79a7; } .other { --part: #999; }
.p0 { --part: #0072b2; } .p1 { --part: #e69f00; } .p2 { --part: #009e73; }
.p3 { --part: #cc79a7; } .p4 { --part: #56b4e9; } .room { --part: var(--rule); }
</style>
)";

std::string section(std::string_view title, const std::string &content) {
  return (title.empty() ? "" : fmt::format("<h2>{}</h2>\n", escapeHtml(title))) +
         "<div class='scroll'>\n" + content + "</div>\n";
}

std::string layOut(const Table &table) {
  const auto cellsOf = [&](std::string_view tag, const std::vector<std::string> &cells) {
    std::string html;
    for (size_t column = 0; column < cells.size(); ++column)
      html += fmt::format("<{0}{1}>{2}</{0}>", tag,
                          table.alignment[column] == '>' ? " class='number'" : "",
                          escapeHtml(cells[column]));
    return html;
  };
  std::string html = table.header.empty() ? "" : "<tr>" + cellsOf("th", table.header) + "</tr>\n";
  for (const Table::Row &row : table.rows)
    html += fmt::format("<tr{}>{}</tr>\n", row.isDetail ? " class='detail'" : "",
                        cellsOf("td", row.cells));
  return section(table.title, "<table>\n" + html + "</table>\n");
}

std::string legendOf(const Report &report) {
  std::string html;
  for (const auto &[part, cost] : report.parts())
    html += fmt::format("<span><i class='{0}'></i>{0}</span>", nameOf(part));
  return "<div class='legend'>" + html + "</div>\n";
}

std::string stack(const std::string &verdict, const std::vector<Portion> &portions,
                  std::string (*describe)(double), double limit = 0) {
  std::string legend;
  for (size_t index = 0; index < portions.size(); ++index)
    legend += fmt::format("<span><i class='p{}'></i>{} {}</span>", index, portions[index].name,
                          describe(portions[index].amount));
  return section(verdict, drawStack(escapeHtml(verdict), portions, limit,
                                    limit > 0 ? "the device's " + describe(limit) : "")) +
         "<div class='legend'>" + legend + "</div>\n";
}

std::string memoryVerdict(const Report &report) {
  const std::optional<bool> fits = report.fits();
  const int64_t capacity = report.scenario.device.memoryBytes;
  std::string verdict = fmt::format("{} needs {} on {} device",
                                    !fits   ? "It"
                                    : *fits ? "It fits: it"
                                            : "It does not fit: it",
                                    describeBytes(report.deviceBytes()),
                                    report.mesh.stages() > 1  ? "the fullest"
                                    : report.mesh.ranks() > 1 ? "each"
                                                              : "the");
  if (fits)
    verdict += ", which has " + describeBytes(capacity);
  if (report.offloading)
    verdict += fmt::format(", with {} offloaded", describeBytes(report.offloading->storeBytes));
  return stack(
      verdict, portionsOfDeviceMemory(report),
      [](double bytes) { return describeBytes(static_cast<Count>(bytes)); },
      static_cast<double>(capacity));
}

std::string timeVerdict(const Report &report) {
  return stack(fmt::format("A step takes at least {}, and likely {} at an efficiency of {:g}",
                           describeSeconds(report.predictedSeconds()),
                           describeSeconds(report.likelySeconds()), report.scenario.efficiency),
               portionsOfTime(report), describeSeconds);
}

} // namespace

std::string writeHtml(const Report &report) {
  Summary summary = summarize(report);
  const std::string legend = legendOf(report);
  std::string html = fmt::format("{0}<title>{1}: cost report</title>\n<h1>{1}: cost report</h1>\n",
                                 kHead, escapeHtml(report.modelName));
  html += memoryVerdict(report);
  if (report.scenario.device.roofline.isKnown())
    html += timeVerdict(report);
  summary.overview.title = "The model and its work";
  html += layOut(summary.overview);
  html += section("Model FLOPs by layer", legend + drawLayers(report, Measure::ModelFlops));
  if (report.scenario.device.roofline.isKnown()) {
    html += section(report.stages.size() > 1 ? "Roofline time by layer, of stages that overlap"
                                             : "Roofline time by layer",
                    legend + drawLayers(report, Measure::RooflineTime));
    html += section("Roofline: the FLOP/s that each part can reach", legend + drawRoofline(report));
  }
  for (const Table &table : summary.details)
    html += layOut(table);
  return html + "</html>\n";
}

} // namespace llmc::cost
