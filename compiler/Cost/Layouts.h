// Compares ways to spread a model over devices, by their predicted step time.
#pragma once

#include "compiler/Cost/Analyze.h"

namespace llmc::cost {

struct Candidate {
  CompileOptions options;
  Result<Report> report;   ///< Or why the model cannot be compiled so.
  int64_t leastBudget = 0; ///< If only --device-memory stands in the way.
  bool overfillsHost = false;

  bool isPossible() const { return report.ok() || leastBudget > 0; }
  bool fits() const { return report.ok() && report->fits().value_or(true) && !overfillsHost; }
  /// The device memory in which it would fit, given a report.
  Count neededBytes() const {
    return overfillsHost ? report->memory.total() : report->deviceBytes();
  }
};

/// Keeps the compiler's diagnostics to itself.
Candidate tryOptions(Analyzer &analyzer, const CompileOptions &options);

/// The built-in layouts on the mesh of `options`. Shipped maps count if they apply to the model.
std::vector<Candidate> tryLayouts(Analyzer &analyzer, CompileOptions options);

/// Those that fit come first, the fastest in front; then the others, the smallest in front; then
/// those that need a greater budget, the least in front; then those that are impossible.
bool isBetter(const Candidate &one, const Candidate &other);
void rank(std::vector<Candidate> &candidates);

} // namespace llmc::cost
