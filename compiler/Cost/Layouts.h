// Compares ways to spread a model over devices, by their predicted step time.
#pragma once

#include "compiler/Cost/Analyze.h"

namespace llmc::cost {

struct Candidate {
  Mesh mesh;
  std::string layout;
  Result<Report> report;   ///< Or why the model cannot be laid out so.
  int64_t leastBudget = 0; ///< If only --device-memory stands in the way.

  bool isPossible() const { return report.ok() || leastBudget > 0; }
};

/// The built-in layouts on the mesh of `options`. Shipped maps count if they apply to the model.
std::vector<Candidate> tryLayouts(Analyzer &analyzer, CompileOptions options);

/// Those that fit come first, the fastest in front; then the others, the smallest in front; then
/// those that need a greater budget, the least in front; then those that are impossible.
void rank(std::vector<Candidate> &candidates);

std::string writeRankingTable(const std::vector<Candidate> &ranked);
std::string writeRankingJson(const std::vector<Candidate> &ranked);

} // namespace llmc::cost
