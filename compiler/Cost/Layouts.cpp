#include "compiler/Cost/Layouts.h"

#include "compiler/Cost/Report/Summary.h"
#include "compiler/Transforms/Placement/Shortfall.h"
#include "models/Layout.h"
#include "runtime/base/Quantities.h"

#include "llvm/Support/JSON.h"

using namespace mlir;

namespace llmc::cost {
namespace {

/// Keeps a candidate's diagnostics to itself.
Candidate attempt(Analyzer &analyzer, const CompileOptions &options) {
  Report report;
  const Attempt outcome(analyzer.context(), [&]() -> Status {
    LLMC_ASSIGN(report, analyzer.report(options));
    return {};
  });
  if (outcome.status().ok())
    return {options.mesh, options.layout, std::move(report)};
  return {options.mesh, options.layout, outcome.status(),
          outcome.shortfall().value_or(Shortfall()).leastBytes};
}

double tokensPerSecond(const Report &report) {
  return static_cast<double>(report.scenario.tokens()) / report.predictedSeconds();
}

} // namespace

std::vector<Candidate> tryLayouts(Analyzer &analyzer, CompileOptions options) {
  std::vector<Candidate> candidates;
  const auto add = [&](std::string_view layout) {
    options.layout = layout;
    candidates.push_back(attempt(analyzer, options));
    return candidates.back().isPossible();
  };
  if (add(kTensorLayout) && options.mesh.replicas() > 1)
    add(kFsdpLayout);
  if (options.mesh.ranks() > options.mesh.replicas())
    for (const std::string_view layout : LayoutMap::shippedNames())
      if (!add(layout))
        candidates.pop_back();
  return candidates;
}

void rank(std::vector<Candidate> &candidates) {
  std::multimap<std::pair<int, double>, Candidate> ranked;
  for (Candidate &each : candidates) {
    const Result<Report> &report = each.report;
    const std::pair<int, double> key =
        !each.isPossible()              ? std::pair(3, 0.0)
        : !report.ok()                  ? std::pair(2, static_cast<double>(each.leastBudget))
        : report->fits().value_or(true) ? std::pair(0, report->predictedSeconds())
                                        : std::pair(1, static_cast<double>(report->memory.total()));
    ranked.emplace(key, std::move(each));
  }
  std::ranges::move(llvm::make_second_range(ranked), candidates.begin());
}

std::string writeRankingTable(const std::vector<Candidate> &ranked) {
  Table table{.alignment = "<<>>>><",
              .header = {"mesh", "layout", "step", "tokens/s", "exchanged", "memory", ""}};
  for (const auto &[mesh, layout, report, leastBudget] : ranked) {
    if (!report.ok()) {
      table.rows.push_back({{mesh.text(), layout, "-", "-", "-", "-", report.status().message()}});
      continue;
    }
    table.rows.push_back(
        {{mesh.text(), layout, describeSeconds(report->predictedSeconds()),
          withPrefix(tokensPerSecond(*report)), describeBytes(report->exchangedBytes()),
          describeBytes(report->memory.total()),
          report->fits().value_or(true) ? "" : "does not fit"}});
  }
  return layOutAsText(table);
}

std::string writeRankingJson(const std::vector<Candidate> &ranked) {
  llvm::json::Array rows;
  for (const auto &[mesh, layout, report, leastBudget] : ranked) {
    llvm::json::Object row{{"mesh", mesh.text()}, {"layout", layout}};
    if (report.ok()) {
      row["predicted_step_s"] = report->predictedSeconds();
      row["tokens_per_s"] = tokensPerSecond(*report);
      row["collective_bytes"] = static_cast<double>(report->exchangedBytes());
      row["memory_bytes_per_rank"] = static_cast<double>(report->memory.total());
      row["fits"] = report->fits();
    } else {
      const std::string &reason = report.status().message();
      row["impossible"] = llvm::json::isUTF8(reason) ? reason : llvm::json::fixUTF8(reason);
    }
    rows.push_back(std::move(row));
  }
  return llvm::formatv("{0}\n", llvm::json::Value(llvm::json::Object{{"plans", std::move(rows)}}));
}

} // namespace llmc::cost
