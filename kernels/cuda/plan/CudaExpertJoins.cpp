#include "kernels/cuda/plan/CudaExpertJoins.h"

#include "kernels/cuda/plan/CudaMatmulPlans.h"
#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// Each reads the router's weights for itself.
constexpr int64_t kMostRoutedRows = 8;

} // namespace

std::optional<RoutinePlan> planCudaRouter(const MatmulProblem &matmul,
                                          const RoutingProblem &routing, CudaSources sources) {
  using enum MatmulProblem::Operand;
  if (matmul.encoding().isGrouped() || matmul.epilogue.form == Epilogue::Form::AddResidual)
    return std::nullopt;
  const std::optional<RowMatmulPlan> row = planRowMatmul(matmul);
  if (!row)
    return std::nullopt;
  const CudaKernel kernel = {.name = "norm_and_route",
                             .header = "Router.cuh",
                             .function = fmt::format("normAndRoute<{}, {}>", row->shape,
                                                     cudaRoutingText(routing, row->kernel.threads)),
                             .parameterType = fmt::format("RouterArguments<{}, {}, FusedEpilogue>",
                                                          cudaTypeName(matmul.factorType()),
                                                          cudaTypeName(matmul.weightType)),
                             .threads = row->kernel.threads};
  const int64_t normed = kFirstEpilogueOperand + matmul.epilogue.operandCount, routed = normed + 1;
  const Launch launch =
      sources.add(kernel, {Extent::constant(row->blocks + 1), Extent::of(Symbol::Rows)},
                  {Argument::operand(kInput), Argument::operand(kGain), Argument::bits(0),
                   Argument::operand(normed), Argument::operand(kWeight),
                   Argument::operand(routed + RoutingProblem::kLogits),
                   Argument::operand(routed + RoutingProblem::kWeights),
                   Argument::operand(routed + RoutingProblem::kExperts), Argument::counters(0)},
                  &matmul.epilogue, kFirstEpilogueOperand);
  return sources.finish({.name = "router",
                         .variants = {{.maxRows = kMostRoutedRows, .launches = {launch}}},
                         .counterBytes = kMostRoutedRows * 4});
}

std::optional<RoutinePlan>
planCudaMixedExperts(GroupedMatmulProblem problem, bool addsResidual,
                     const std::function<RoutinePlan(const GroupedMatmulProblem &)> &plan) {
  // Except in row_matmul, a thread has many pairs of columns, and would wait at each in turn.
  if (problem.columns % 2 != 0 || problem.encoding().isGrouped())
    return std::nullopt;
  const int64_t pairs = problem.columns / 2, rows = mostUnsortedRows(problem);
  problem.maxRows = std::min(problem.maxRows, rows);
  problem.epilogue.code = fmt::format(R"(#include "kernels/cuda/MixExperts.cuh"
LLMC_DEVICE void epilogue(void *const *operands, int row, int pair, float first, float second) {{
  mixExperts<MixShape{{{}, {}, {}}}>(operands, row, pair, {{first, second}});
}})",
                                      problem.chosen, pairs, addsResidual);
  problem.epilogue.wideCode.clear();
  problem.epilogue.operandCount = addsResidual ? 5 : 4;
  RoutinePlan planned = plan(problem);
  Variant &variant = planned.routine.variants.front();
  if (variant.launches.size() > 1)
    return std::nullopt;
  variant.maxRows = rows;
  variant.launches.front().arguments.back() = Argument::counters(0);
  planned.routine.counterBytes = problem.maxRows * pairs * 4;
  return planned;
}

} // namespace llmc
