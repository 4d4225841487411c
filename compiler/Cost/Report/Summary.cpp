#include "compiler/Cost/Report/Summary.h"

#include "runtime/base/Quantities.h"
#include "runtime/report/Sparkline.h"

#include <cmath>

namespace llmc::cost {
namespace {

/// Three significant digits, in the first of `units` that keeps the number below 1000.
std::string scaled(double amount, std::initializer_list<std::string_view> units) {
  const std::string_view *unit = units.begin();
  for (; amount >= 999.5 && unit + 1 != units.end(); ++unit)
    amount /= 1000;
  const bool isWhole = unit == units.begin() && amount == std::floor(amount);
  const int decimals = isWhole || amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}{}", amount, decimals, unit->empty() ? "" : " ", *unit);
}

std::string describeRate(double flopsPerSecond) {
  return scaled(flopsPerSecond / 1e12, {"TFLOP/s"});
}

std::string describeWork(const Report &report) {
  const Scenario &scenario = report.scenario;
  std::string text = fmt::format("{}{}{}, batch {}, length {}", nameOf(scenario.phase),
                                 report.training.empty() ? "" : " ", report.training,
                                 scenario.batch, scenario.length);
  if (report.steps > 1)
    text += fmt::format(", in {} {}", report.steps,
                        scenario.phase == Phase::Train ? "micro-batches" : "steps");
  if (report.recomputedLayers > 0)
    text += fmt::format(", layers recomputed: {}", report.recomputedLayers);
  return text;
}

std::string describeDevice(const DeviceLimits &device) {
  std::string text = device.name;
  if (device.roofline.flopsPerSecond > 0)
    text += ", " + describeRate(device.roofline.flopsPerSecond);
  if (device.roofline.bytesPerSecond > 0)
    text += fmt::format(", {:g} GB/s", device.roofline.bytesPerSecond / 1e9);
  return text;
}

Table overviewOf(const Report &report) {
  const Scenario &scenario = report.scenario;
  const Cost total = report.total();
  Table table{.alignment = "<<"};
  const auto add = [&](const char *label, std::string text) {
    table.rows.push_back({{label, std::move(text)}});
  };
  add("model", fmt::format("{}, {}{} on {}", report.modelName, report.dataType,
                           report.quantize.empty() ? "" : " with " + report.quantize + " matrices",
                           report.architecture));
  add("parameters",
      withCommas(total.parameters) +
          (report.training.empty() ? "" : ", training " + withCommas(total.trainedParameters)));
  add("work", describeWork(report));
  const int64_t ranks = report.mesh.ranks();
  if (ranks > 1)
    add("mesh", fmt::format("{}, layout {}", report.mesh.text(), report.layout));
  add("convention", scenario.convention());
  add("model FLOPs", fmt::format("{} ({})", withCommas(total.model()), withPrefix(total.model())));
  add("executed FLOPs",
      fmt::format("{}, of which recomputation {}, padding {}{}", withPrefix(total.executed),
                  withPrefix(total.recomputed), withPrefix(total.padding),
                  ranks > 1 ? ", replication " + withPrefix(total.replicated()) : ""));
  add("device", describeDevice(scenario.device));
  if (total.seconds > 0) {
    const auto describeSpeed = [&](double seconds, const char *bound) {
      return fmt::format(
          "{}{} tokens/s and {:.1f}% MFU", bound,
          withCommas<Count>(std::round(static_cast<double>(scenario.tokens()) / seconds)),
          100.0 * total.model() / seconds / ranks / scenario.device.roofline.flopsPerSecond);
    };
    const double least = report.predictedSeconds(), likely = report.likelySeconds();
    add("ceiling", fmt::format("at least {} on {}: {}", describeSeconds(least),
                               ranks > 1 ? fmt::format("{} devices", ranks) : "one device",
                               describeSpeed(least, "at most ")));
    std::string portions;
    for (const auto &[name, seconds] : portionsOfTime(report))
      portions +=
          fmt::format("{}{} {}", portions.empty() ? "" : ", ", name, describeSeconds(seconds));
    if (portionsOfTime(report).size() > 1)
      add("of which", portions);
    add("likely", fmt::format("{} at an efficiency of {:g}: {}", describeSeconds(likely),
                              scenario.efficiency, describeSpeed(likely, "")));
  }
  if (const std::optional<Utilization> used = report.utilization()) {
    const auto share = [](const char *name, std::optional<double> fraction) {
      return fraction ? fmt::format(", {} {:.1f}%", name, 100 * *fraction) : "";
    };
    add("measured",
        fmt::format("{} on {}: {} per device{}; executed {}{}",
                    describeSeconds(scenario.stepSeconds),
                    scenario.devices > 1 ? fmt::format("{} devices", scenario.devices) : "one",
                    describeRate(used->modelFlopsPerSecond), share("MFU", used->model),
                    describeRate(used->executedFlopsPerSecond), share("HFU", used->hardware)));
  }
  return table;
}

/// A table whose rows are costs, without the columns that the scenario leaves empty.
class CostTable {
public:
  CostTable(const Report &report, std::string title, std::string first)
      : trains_(report.scenario.phase == Phase::Train),
        timed_(report.scenario.device.roofline.isKnown()), table_{.title = std::move(title)} {
    table_.header = select({std::move(first), "parameters", "forward", "backward", "executed",
                            "elementwise", "moved", "FLOP/B", "time", "bound"});
    table_.alignment = "<" + std::string(table_.header.size() - 1, '>');
  }

  void add(std::string_view name, const Cost &cost, bool isDetail = false) {
    const auto amount = [](double value) { return value > 0 ? withPrefix(value) : "-"; };
    // Each dispatch has a bound of its own; this is the one that takes most of the time.
    const bool computes = 2 * cost.memorySeconds < cost.seconds;
    table_.rows.push_back(
        {select({std::string(name), amount(cost.parameters), amount(cost.forward),
                 amount(cost.backward), amount(cost.executed), amount(cost.elementwise),
                 describeBytes(cost.bytes), amount(cost.intensity()), describeSeconds(cost.seconds),
                 computes ? "compute" : "memory"}),
         isDetail});
  }

  Table finish(const Report &report) {
    if (trains_)
      add("optimizer", report.optimizer);
    add("total", report.total());
    return std::move(table_);
  }

private:
  std::vector<std::string> select(std::vector<std::string> cells) const {
    constexpr int kBackward = 3, kTimeColumns = 2;
    if (!timed_)
      cells.resize(cells.size() - kTimeColumns);
    if (!trains_)
      cells.erase(cells.begin() + kBackward);
    return cells;
  }

  bool trains_, timed_;
  Table table_;
};

/// Such as "0-11", "0,2,..,24" or "0-2,5".
std::string describeNumbers(const std::vector<int64_t> &numbers) {
  std::string text;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    const int64_t stride = first + 1 < numbers.size() ? numbers[first + 1] - numbers[first] : 0;
    while (last + 1 < numbers.size() && numbers[last + 1] - numbers[last] == stride)
      ++last;
    if (stride != 1 && last < first + 3)
      last = first;
    text += fmt::format("{}{}", first > 0 ? "," : "", numbers[first]);
    if (last > first)
      text += stride == 1 ? fmt::format("-{}", numbers[last])
                          : fmt::format(",{},..,{}", numbers[first + 1], numbers[last]);
  }
  return text;
}

Table layersOf(const Report &report) {
  CostTable table(report, "By layer", "layer");
  for (const LayerGroup &group : groupEqualLayers(report)) {
    const Layer *layer = group.first;
    table.add(group.name() + (group.numbers.size() > 1 ? ", each" : ""), sum(layer->parts));
    if (layer->parts.size() > 1)
      for (const auto &[part, cost] : layer->parts)
        table.add(nameOf(part), cost, /*isDetail=*/true);
  }
  return table.finish(report);
}

Table partsOf(const Report &report) {
  CostTable table(report, "By part", "part");
  for (const auto &[part, cost] : report.parts())
    table.add(nameOf(part), cost);
  return table.finish(report);
}

Table memoryOf(const Report &report) {
  const Memory &memory = report.memory;
  Table table{fmt::format("Memory{}, for a batch of {} at a time",
                          report.mesh.stages() > 1  ? " on the fullest stage"
                          : report.mesh.ranks() > 1 ? " on each rank"
                                                    : "",
                          report.sequencesInFlight),
              "<><"};
  const std::pair<const char *, Count> rows[] = {{"weights", memory.weights},
                                                 {"KV cache", memory.cache},
                                                 {"activations", memory.activations},
                                                 {"gradients", memory.gradients},
                                                 {"optimizer state", memory.optimizer}};
  for (const auto &[label, bytes] : rows)
    if (bytes > 0)
      table.rows.push_back({{label, describeBytes(bytes), ""}});
  std::string verdict;
  if (const std::optional<bool> fits = report.fits())
    verdict = fmt::format("{} in {}", *fits ? "fits" : "does not fit",
                          describeBytes(report.scenario.device.memoryBytes));
  const auto add = [&](const char *label, Count bytes, std::string note) {
    table.rows.push_back({{label, describeBytes(bytes), std::move(note)}});
  };
  add("total", memory.total(), report.offloading ? "" : verdict);
  if (const std::optional<Offloading> &offloading = report.offloading) {
    add("offloaded", offloading->storeBytes,
        fmt::format("in chunks of {}", describeBytes(offloading->chunkBytes)));
    add("on the device", report.deviceBytes(),
        fmt::format("of which model data {}{}", describeBytes(offloading->modelBytes),
                    verdict.empty() ? "" : "; " + verdict));
    add("moved in", offloading->loadedBytes,
        fmt::format("the link is busy for {}", describeSeconds(offloading->linkSeconds)));
    if (offloading->writtenBytes > 0)
      add("moved out", offloading->writtenBytes,
          fmt::format("parameters updated on the host {}, streamed {}",
                      withPrefix(offloading->hostUpdated),
                      withPrefix(offloading->streamedUpdated)));
  }
  if (!report.memoryProfile.empty())
    add("most in use", std::ranges::max(report.memoryProfile),
        "over a step: " + sparkline(report.memoryProfile));
  return table;
}

Table formulasOf(const Report &report) {
  Table table{"Closed formulas", "<>><", {"formula", "FLOPs", "difference", "assumes"}};
  for (const Estimate &estimate : report.estimates) {
    const std::string name(estimate.name);
    if (estimate.flops.ok())
      table.rows.push_back({{name, withPrefix(*estimate.flops),
                             fmt::format("{:+.3f}%", 100 * report.differenceOf(*estimate.flops)),
                             std::string(estimate.assumes)}});
    else
      table.rows.push_back(
          {{name, "-", "-", "does not apply: " + estimate.flops.status().message()}});
  }
  return table;
}

} // namespace

std::string LayerGroup::name() const {
  return numbers.size() > 1 ? "layers." + describeNumbers(numbers) : first->name;
}

std::vector<LayerGroup>
groupEqualLayers(const Report &report,
                 const std::function<bool(const Cost &, const Cost &)> &areEqual) {
  const auto isSamePart = [&](const auto &one, const auto &other) {
    return one.first == other.first && areEqual(one.second, other.second);
  };
  std::vector<LayerGroup> groups;
  for (const Layer &layer : report.layers) {
    auto group = std::ranges::find_if(groups, [&](const LayerGroup &each) {
      return layer.number && each.first->number &&
             std::ranges::equal(each.first->parts, layer.parts, isSamePart);
    });
    if (group == groups.end())
      group = groups.insert(group, {&layer});
    group->numbers.push_back(layer.number.value_or(0));
  }
  return groups;
}

std::string withPrefix(double amount) {
  return scaled(amount, {"", "k", "M", "G", "T", "P", "E", "Z", "Y", "R", "Q"});
}

std::string describeSeconds(double seconds) {
  return scaled(seconds * 1e9, {"ns", "us", "ms", "s"});
}

Summary summarize(const Report &report) {
  std::vector<Table> details = {layersOf(report), partsOf(report)};
  if (!report.exchanges.empty())
    details.push_back(exchangesOf(report));
  details.insert(details.end(), {memoryOf(report), formulasOf(report)});
  return {overviewOf(report), std::move(details)};
}

} // namespace llmc::cost
