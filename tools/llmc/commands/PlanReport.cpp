#include "tools/llmc/commands/PlanReport.h"

#include "compiler/Cost/Report/Summary.h"
#include "compiler/Driver/PlannedDevice.h"
#include "runtime/base/Printable.h"
#include "runtime/base/Quantities.h"

#include "llvm/Support/JSON.h"

namespace llmc {
using cost::Report;
namespace {

constexpr size_t kMostShown = 5;

/// As one word of a POSIX shell.
std::string shellWord(llvm::StringRef word) {
  const auto isPlain = [](char each) {
    return llvm::isAlnum(each) || llvm::StringRef("_./:=,+@%-").contains(each);
  };
  if (!word.empty() && llvm::all_of(word, isPlain))
    return word.str();
  return "'" + llvm::join(llvm::split(word, '\''), R"('\'')") + "'";
}

std::string recomputationOf(const Plan &plan) {
  const int64_t layers = plan.options.recomputedLayers;
  return layers == 0 ? "none" : layers == kAllLayers ? "full" : "auto";
}

/// The user's own flags, and then those that the plan adds.
std::string commandFor(const Plan &plan, const CompileCommand &given) {
  const CompileOptions &options = plan.options;
  std::vector<std::pair<std::string, std::string>> chosen;
  const auto choose = [&](bool applies, const char *flag, std::string value) {
    if (applies)
      chosen.emplace_back(flag, std::move(value));
  };
  choose(options.target.isCuda() && given.device.name.empty(), "--device",
         std::string(kDefaultDevice));
  choose(options.training == TrainingKind::Full, "--train", "full");
  choose(options.mesh.ranks() > 1, "--mesh", options.mesh.text());
  choose(options.mesh.ranks() > 1, "--layout", options.layout);
  choose(true, "--max-batch", std::to_string(options.maxBatch));
  choose(true, "--max-seq-len", std::to_string(options.maxSequenceLength));
  choose(options.recomputedLayers > 0, "--recompute", recomputationOf(plan));
  choose(!options.quantize.empty(), "--quantize", options.quantize);
  choose(options.placement.budgetBytes > 0, "--device-memory",
         fmt::format("{}B", options.placement.budgetBytes));

  std::string text = "llmc compile " + shellWord(given.input) + " -o model.llmc";
  for (const llvm::StringRef flag : given.flags) {
    const auto [name, value] = flag.split('=');
    if (name != "--recompute" && !llvm::is_contained(llvm::make_first_range(chosen), name))
      text += fmt::format(" {}{}", name.str(), value == "true" ? "" : " " + shellWord(value));
  }
  for (const auto &[flag, value] : chosen)
    text += fmt::format(" {} {}", flag, shellWord(value));
  return text;
}

double tokensPerSecond(const Report &report, double seconds) {
  return static_cast<double>(report.scenario.tokens()) / seconds;
}

double daysFor(double tokens, const Report &report, double seconds) {
  constexpr double kSecondsInDay = 86400;
  return tokens / tokensPerSecond(report, seconds) / kSecondsInDay;
}

std::string describeChoices(const Plan &plan) {
  const Report &report = *plan.report;
  std::string text = fmt::format("{} at a time", plan.options.maxBatch);
  if (report.recomputedLayers > 0)
    text += fmt::format(", {} layers recomputed", report.recomputedLayers);
  if (!report.quantize.empty())
    text += ", " + report.quantize;
  if (report.offloading)
    text += fmt::format(", {} offloaded", describeBytes(report.offloading->storeBytes));
  return text;
}

/// Empty if some plan fits.
std::string remedyFor(const PlanAnswer &answer, const PlanCommand &command) {
  const Plan &smallest = answer.plans.front();
  if (smallest.fits())
    return "";
  std::string text = fmt::format("Nothing fits in {}. Devices of {} would do",
                                 describeBytes(smallest.report->scenario.device.memoryBytes),
                                 describeBytes(smallest.neededBytes()));
  if (!smallest.options.quantize.empty())
    text += " with --quantize " + smallest.options.quantize;
  for (const Plan &plan : answer.plans)
    if (plan.overfillsHost) {
      text += fmt::format(", or {} of host memory for each (--host-capacity)",
                          describeBytes(plan.report->offloading->storeBytes));
      break;
    }
  if (const std::optional<Plan> &larger = answer.onMoreDevices)
    return text + fmt::format(", or {} of these: {}", larger->options.mesh.ranks(),
                              commandFor(*larger, command.question.compile));
  return text + ". No greater number of these that was tried would; shorten --seq-len";
}

llvm::json::Value textOf(const std::string &text) {
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

} // namespace

std::string writePlanTable(const PlanAnswer &answer, const PlanCommand &command) {
  const Plan &best = answer.plans.front();
  const bool serves = best.report->scenario.phase != cost::Phase::Train;
  cost::Table table{
      .header = {"", "mesh", "layout", "with", "memory", "ceiling", "likely", "tokens/s"}};
  if (serves)
    table.header.emplace_back("most sequences");
  if (command.tokens > 0)
    table.header.emplace_back("days");
  table.alignment = "<<<<" + std::string(table.header.size() - 4, '>');

  std::string commands;
  for (const Plan &plan : llvm::ArrayRef(answer.plans).take_front(kMostShown)) {
    if (!plan.report.ok() || plan.fits() != best.fits())
      break;
    const Report &report = *plan.report;
    const double least = report.predictedSeconds(), likely = report.likelySeconds();
    const std::string number = std::to_string(table.rows.size() + 1);
    std::vector cells = {number,
                         plan.options.mesh.text(),
                         plan.options.layout,
                         describeChoices(plan),
                         describeBytes(report.deviceBytes()),
                         cost::describeSeconds(least),
                         cost::describeSeconds(likely),
                         cost::withPrefix(tokensPerSecond(report, likely))};
    if (const std::optional<int64_t> most = mostSequencesOf(report); serves)
      cells.push_back(most ? withCommas(*most) : "-");
    if (command.tokens > 0)
      cells.push_back(fmt::format("{:.3g}", daysFor(command.tokens, report, likely)));
    table.rows.push_back({std::move(cells)});
    commands +=
        fmt::format("{}  {}\n", number, printable(commandFor(plan, command.question.compile)));
  }
  return fmt::format("{}\nNo step can beat its ceiling. The other times are likely ones, at "
                     "--efficiency {:g}.\n\n{}",
                     cost::layOutAsText(table), best.report->scenario.efficiency,
                     best.fits() ? commands : printable(remedyFor(answer, command)) + "\n");
}

std::string writePlanJson(const PlanAnswer &answer, const PlanCommand &command) {
  llvm::json::Array rows;
  for (const Plan &plan : answer.plans) {
    llvm::json::Object row{{"mesh", plan.options.mesh.text()},
                           {"layout", textOf(plan.options.layout)}};
    if (!plan.report.ok()) {
      row["impossible"] = textOf(plan.report.status().message());
      rows.push_back(std::move(row));
      continue;
    }
    const Report &report = *plan.report;
    const double least = report.predictedSeconds(), likely = report.likelySeconds();
    row["command"] = textOf(commandFor(plan, command.question.compile));
    row["max_batch"] = plan.options.maxBatch;
    row["recomputed_layers"] = report.recomputedLayers;
    row["quantize"] = report.quantize.empty() ? llvm::json::Value(nullptr) : report.quantize;
    row["offloaded_bytes"] = report.offloading ? report.offloading->storeBytes : 0;
    row["predicted_step_s"] = least;
    row["likely_step_s"] = likely;
    row["tokens_per_s"] = tokensPerSecond(report, least);
    row["likely_tokens_per_s"] = tokensPerSecond(report, likely);
    row["collective_bytes"] = static_cast<double>(report.exchangedBytes());
    row["memory_bytes_per_rank"] = static_cast<double>(report.deviceBytes());
    row["fits"] = report.fits() ? std::optional(plan.fits()) : std::nullopt;
    row["most_sequences"] = mostSequencesOf(report);
    if (command.tokens > 0) {
      row["days"] = daysFor(command.tokens, report, least);
      row["likely_days"] = daysFor(command.tokens, report, likely);
    }
    rows.push_back(std::move(row));
  }
  llvm::json::Object whole{{"plans", std::move(rows)},
                           {"efficiency", answer.plans.front().report->scenario.efficiency}};
  if (const std::string remedy = remedyFor(answer, command); !remedy.empty())
    whole["remedy"] = textOf(remedy);
  return printableJson(llvm::formatv("{0}", llvm::json::Value(std::move(whole))).str()) + "\n";
}

} // namespace llmc
