#include "kernels/cuda/plan/CudaOptimizer.h"
#include "kernels/cuda/plan/CudaPlans.h"
#include "kernels/cuda/plan/HopperLibraries.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// Of each kernel that is planned here.
constexpr int64_t kThreads = 256;

/// `output (+)= the sum of the rows`. Several bands need room in `routine` for their own sums.
Launch sumColumns(CudaSources &sources, Routine &routine, const Argument &input, DataType type,
                  int64_t width, const Extent &rows, int64_t maxRows, int64_t bandRows,
                  const Argument &output, bool accumulate) {
  const int64_t perLane = width % vectorWidth(type) == 0 ? vectorWidth(type) : 1;
  const int64_t blocks = ceilDiv(width, kWarpSize * perLane), bands = ceilDiv(maxRows, bandRows);
  const CudaKernel kernel = {.name = "sum_columns",
                             .header = "ColumnSum.cuh",
                             .function = fmt::format("sumColumns<{}, {}>", kThreads, perLane),
                             .parameterType =
                                 fmt::format("ColumnSumArguments<{}>", cudaTypeName(type)),
                             .threads = kThreads};
  const Argument none = Argument::bits(0);
  routine.counterBytes = bands > 1 ? blocks * 4 : 0;
  return sources.add(kernel, {Extent::constant(blocks), Extent::of(Symbol::Rows, 1, bandRows)},
                     {input, output, bands > 1 ? reserveScratch(routine, bands * width * 4) : none,
                      bands > 1 ? Argument::counters(0) : none, Argument::size(rows),
                      Argument::bits(width), Argument::bits(accumulate ? 1 : 0)});
}

/// Few enough bands for one block to add up at once, and enough to fill the GPU.
int64_t chooseBandRows(int64_t maxRows, int64_t width) {
  const int64_t bands = ceilDiv(4 * kMultiprocessors, ceilDiv(width, 8 * kWarpSize));
  return roundUp(ceilDiv(maxRows, std::min<int64_t>(bands, 128)), 64);
}

RoutinePlan planThinOuterProduct(const OuterProductProblem &problem, CudaSources sources) {
  using enum OuterProductProblem::Operand;
  const bool thinIsLast = problem.sizeK < problem.columns;
  const auto [thin, wide] = std::minmax(problem.sizeK, problem.columns);
  const int64_t warps = 4, bandRows = chooseBandRows(problem.maxRows, wide);
  const CudaKernel kernel = {
      .name = "thin_outer_product",
      .header = "ThinMatmul.cuh",
      .function = fmt::format("thinOuterProduct<ThinOuterProductShape{{.wide = {}, .thin = {}, "
                              ".thinIsLast = {}, .warps = {}, .bandRows = {}}}>",
                              wide, thin, thinIsLast, warps, bandRows),
      .parameterType = fmt::format("ThinOuterProductArguments<{}>", cudaTypeName(problem.type)),
      .threads = warps * kWarpSize};
  Routine routine = {.name = "outer_product"};
  const Extent bands = Extent::of(Symbol::Rows, 1, bandRows);
  const Argument sums =
      reserveScratch(routine, ceilDiv(problem.maxRows, bandRows) * wide * thin * 4);
  routine.variants.push_back(
      {.launches = {sources.add(kernel, {Extent::constant(ceilDiv(wide, 8 * kWarpSize)), bands},
                                {Argument::operand(thinIsLast ? kGradient : kInput),
                                 Argument::operand(thinIsLast ? kInput : kGradient), sums,
                                 Argument::size(Extent::of(Symbol::Rows))}),
                    sumColumns(sources, routine, sums, DataType::F32, wide * thin, bands,
                               problem.maxRows, problem.maxRows, Argument::operand(kOutput),
                               problem.accumulate)}});
  return sources.finish(std::move(routine));
}

RoutinePlan planOuterProduct(const OuterProductProblem &problem, CudaSources sources) {
  using enum OuterProductProblem::Operand;
  if (isThin(problem.sizeK, problem.columns, problem.type) ||
      isThin(problem.columns, problem.sizeK, problem.type))
    return planThinOuterProduct(problem, std::move(sources));
  const CublasMatmul matmul = {.input = Argument::operand(kGradient),
                               .weight = Argument::operand(kInput),
                               .output = Argument::operand(kOutput),
                               .addend = problem.accumulate ? Argument::operand(kOutput)
                                                            : Argument::bits(0),
                               .rows = Extent::constant(problem.columns),
                               .columns = Extent::constant(problem.sizeK),
                               .sizeK = Extent::of(Symbol::Rows),
                               .inputType = problem.type,
                               .inputLayout = {.transposed = 1},
                               .weightLayout = {.transposed = 1}};
  return {{.name = "outer_product", .variants = {{.launches = {matmul.launch()}}}}};
}

RoutinePlan planColumnSum(const ColumnSumProblem &problem, CudaSources sources) {
  using enum ColumnSumProblem::Operand;
  Routine routine = {.name = "column_sum"};
  const Launch launch = sumColumns(sources, routine, Argument::operand(kInput), problem.inputType,
                                   problem.width, Extent::of(Symbol::Rows), problem.maxRows,
                                   chooseBandRows(problem.maxRows, problem.width),
                                   Argument::operand(kOutput), problem.accumulate);
  routine.variants.push_back({.launches = {launch}});
  return sources.finish(std::move(routine));
}

RoutinePlan planScatter(const ScatterProblem &problem, CudaSources sources) {
  using enum ScatterProblem::Operand;
  const int64_t owners = 1024;
  const int64_t perThread = std::min<int64_t>(4, ceilDiv(problem.width, kThreads));
  const CudaKernel kernel = {
      .name = "scatter_rows",
      .header = "Scatter.cuh",
      .function = fmt::format(
          "scatterRows<ScatterShape{{.owners = {}, .threads = {}, .columnsPerThread = {}}}>",
          owners, kThreads, perThread),
      .parameterType = "ScatterArguments",
      .threads = kThreads};
  const Launch launch = sources.add(
      kernel,
      {Extent::constant(std::min(owners, problem.tableRows)),
       Extent::constant(ceilDiv(problem.width, kThreads * perThread))},
      {Argument::operand(kGradient), Argument::operand(kIds), Argument::operand(kOutput),
       Argument::size(Extent::of(Symbol::Rows, problem.idsPerRow)),
       Argument::bits(problem.tableRows), Argument::bits(problem.width),
       Argument::bits(problem.accumulate ? 1 : 0)});
  return sources.finish({.name = "scatter", .variants = {{.launches = {launch}}}});
}

class CudaTrainingKernelLibrary final : public TrainingKernelLibrary {
public:
  explicit CudaTrainingKernelLibrary(CudaSources noSources) : noSources_(std::move(noSources)) {}

  RoutinePlan planTransposed(const MatmulProblem &problem) const override {
    return planCudaTransposedMatmul(problem, noSources_);
  }
  RoutinePlan planTransposed(const GroupedMatmulProblem &problem) const override {
    return planCudaTransposedGroupedMatmul(problem, noSources_);
  }
  RoutinePlan plan(const OuterProductProblem &problem) const override {
    return planOuterProduct(problem, noSources_);
  }
  RoutinePlan plan(const GroupedOuterProductProblem &problem) const override {
    return planCudaGroupedOuterProduct(problem, noSources_);
  }
  RoutinePlan plan(const ColumnSumProblem &problem) const override {
    return planColumnSum(problem, noSources_);
  }
  RoutinePlan plan(const ScatterProblem &problem) const override {
    return planScatter(problem, noSources_);
  }
  RoutinePlan plan(const PackedAttentionProblem &problem) const override {
    return planCudaPackedAttention(problem, noSources_);
  }
  RoutinePlan plan(const PackedDeltaRuleProblem &problem) const override {
    return planCudaPackedDeltaRule(problem, noSources_);
  }
  RoutinePlan plan(const HeadLossProblem &problem) const override {
    return planCudaHeadLoss(problem, noSources_);
  }
  RoutinePlan plan(const SquareSumProblem &problem) const override {
    return planCudaOptimizer(std::span(&problem, 1), noSources_);
  }
  RoutinePlan plan(const AdamWProblem &problem) const override {
    return planCudaOptimizer(std::span(&problem, 1), noSources_);
  }

private:
  CudaSources noSources_; ///< What each plan starts from.
};

} // namespace

std::unique_ptr<TrainingKernelLibrary> makeCudaTrainingKernelLibrary(int computeCapability) {
  return std::make_unique<CudaTrainingKernelLibrary>(CudaSources(computeCapability));
}

std::unique_ptr<TrainingKernelLibrary> makeHopperTrainingKernelLibrary() {
  return std::make_unique<CudaTrainingKernelLibrary>(CudaSources(90, /*hasWarpgroups=*/true));
}

} // namespace llmc
