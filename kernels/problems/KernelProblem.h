// Any problem that a kernel library plans, and the text in which an artifact stores one.
#pragma once

#include "kernels/problems/CollectivePlans.h"
#include "kernels/problems/TrainingKernelLibrary.h"

#include <optional>
#include <span>
#include <variant>

namespace llmc {

/// What TrainingKernelLibrary::planTransposed() takes.
template <typename Problem>
struct Transposed {
  Problem problem;
};

using KernelProblem =
    std::variant<MatmulProblem, GroupedMatmulProblem, AttentionProblem, SamplingProblem,
                 RoutingProblem, Transposed<MatmulProblem>, Transposed<GroupedMatmulProblem>,
                 OuterProductProblem, GroupedOuterProductProblem, ColumnSumProblem, ScatterProblem,
                 PackedAttentionProblem, HeadLossProblem, SquareSumProblem, AdamWProblem,
                 CollectiveProblem, SquareSumExchange, DeltaRuleProblem, PackedDeltaRuleProblem>;

/// Its kind, then the fields that the CPU's library reads and that are not at their defaults, as in
/// "matmul n=576 k=1536 weight=bf16 norm=rms epsilon=1e-05". So a new field, whose default is the
/// old behaviour, changes no older text. Limits on rows are left out.
std::string writeProblem(KernelProblem problem);

/// For steps up to `limits`. Unless the result is safe to plan, there is none and `fault` says why.
std::optional<KernelProblem> readProblem(std::string_view text, const SymbolValues &limits,
                                         std::string &fault);

/// What one target plans problems with.
struct TargetLibraries {
  const KernelLibrary &serving;
  const TrainingKernelLibrary &training;
  std::function<RoutinePlan(const CollectiveProblem &)> collectives;

  RoutinePlan plan(const KernelProblem &problem) const;
};

/// Turns the operands of a problem into those of a dispatch. False if `operands` has too few.
bool renumberOperands(Routine &routine, std::span<const int64_t> operands);

} // namespace llmc
