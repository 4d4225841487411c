#include "compiler/Cost/Layouts.h"

#include "compiler/Transforms/Placement/Shortfall.h"
#include "models/Layout.h"

using namespace mlir;

namespace llmc::cost {
namespace {

std::pair<int, double> standingOf(const Candidate &each) {
  if (each.fits())
    return {0, each.report->likelySeconds()};
  if (each.report.ok())
    return {each.overfillsHost ? 2 : 1, static_cast<double>(each.neededBytes())};
  return each.isPossible() ? std::pair(3, static_cast<double>(each.leastBudget))
                           : std::pair(4, 0.0);
}

} // namespace

Candidate tryOptions(Analyzer &analyzer, const CompileOptions &options) {
  Report report;
  const Attempt outcome(analyzer.context(), [&]() -> Status {
    LLMC_ASSIGN(report, analyzer.report(options));
    return {};
  });
  if (outcome.status().ok())
    return {options, std::move(report)};
  return {options, outcome.status(), outcome.shortfall().value_or(Shortfall()).leastBytes};
}

std::vector<Candidate> tryLayouts(Analyzer &analyzer, CompileOptions options) {
  std::vector<Candidate> candidates;
  const auto add = [&](std::string_view layout) {
    options.layout = layout;
    candidates.push_back(tryOptions(analyzer, options));
    return candidates.back().isPossible();
  };
  if (add(kTensorLayout) && options.mesh.replicas() > 1)
    add(kFsdpLayout);
  if (options.mesh.ranksPerStage() > 1)
    for (const std::string_view layout : LayoutMap::shippedNames())
      if (!add(layout))
        candidates.pop_back();
  return candidates;
}

bool isBetter(const Candidate &one, const Candidate &other) {
  return standingOf(one) < standingOf(other);
}

void rank(std::vector<Candidate> &candidates) {
  std::multimap<std::pair<int, double>, Candidate> ranked;
  for (Candidate &each : candidates) {
    const std::pair<int, double> standing = standingOf(each);
    ranked.emplace(standing, std::move(each));
  }
  std::ranges::move(llvm::make_second_range(ranked), candidates.begin());
}

} // namespace llmc::cost
