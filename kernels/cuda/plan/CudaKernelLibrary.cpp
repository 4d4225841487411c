#include "kernels/cuda/plan/CudaPlans.h"
#include "kernels/cuda/plan/HopperLibraries.h"

#include <fmt/core.h>

namespace llmc {
namespace {

RoutinePlan planSampling(const SamplingProblem &problem, CudaSources sources) {
  using enum SamplingProblem::Operand;
  const CudaKernel kernel = {.name = "sample_tokens",
                             .header = "Sampling.cuh",
                             .function = "sampleTokens",
                             .parameterType = "SamplingArguments",
                             .threads = 1024};
  const Launch launch = sources.add(kernel, {Extent::of(Symbol::Rows)},
                                    {Argument::operand(kLogits), Argument::operand(kSettings),
                                     Argument::operand(kSeenTokens), Argument::operand(kLastTokens),
                                     Argument::operand(kPicked), Argument::operand(kCandidates),
                                     Argument::bits(problem.vocabulary)});
  return sources.finish({.name = "sampling", .variants = {{.launches = {launch}}}});
}

RoutinePlan planRouting(const RoutingProblem &problem, CudaSources sources) {
  using enum RoutingProblem::Operand;
  const int64_t threads = std::min<int64_t>(roundUp(problem.experts, kWarpSize), 256);
  const CudaKernel kernel = {.name = "route_tokens",
                             .header = "Routing.cuh",
                             .function =
                                 fmt::format("routeTokens<{}>", cudaRoutingText(problem, threads)),
                             .parameterType = "RoutingArguments",
                             .threads = threads};
  const Launch launch = sources.add(
      kernel, {Extent::of(Symbol::Rows)},
      {Argument::operand(kLogits), Argument::operand(kWeights), Argument::operand(kExperts)});
  return sources.finish({.name = "routing", .variants = {{.launches = {launch}}}});
}

class CudaKernelLibrary final : public KernelLibrary {
public:
  explicit CudaKernelLibrary(CudaSources noSources) : noSources_(std::move(noSources)) {}

  DataType activationType(DataType modelType) const override { return modelType; }
  /// Rows must start on 16-byte boundaries.
  bool takesK(int64_t sizeK) const override { return sizeK > 0 && sizeK % 8 == 0; }
  bool takesQuantizedK(int64_t sizeK) const override { return sizeK > 0 && sizeK % 16 == 0; }

  RoutinePlan plan(const MatmulProblem &problem) const override {
    return planCudaMatmul(problem, noSources_);
  }
  RoutinePlan plan(const GroupedMatmulProblem &problem) const override {
    return planCudaGroupedMatmul(problem, noSources_);
  }
  RoutinePlan plan(const AttentionProblem &problem) const override {
    return planCudaAttention(problem, noSources_);
  }
  RoutinePlan plan(const DeltaRuleProblem &problem) const override {
    return planCudaDeltaRule(problem, noSources_);
  }
  RoutinePlan plan(const SamplingProblem &problem) const override {
    return planSampling(problem, noSources_);
  }
  RoutinePlan plan(const RoutingProblem &problem) const override {
    return planRouting(problem, noSources_);
  }

private:
  CudaSources noSources_; ///< What each plan starts from.
};

} // namespace

std::string cudaRoutingText(const RoutingProblem &problem, int64_t threads) {
  return fmt::format(
      "RoutingShape{{.experts = {}, .chosen = {}, .threads = {}, .renormalize = {}}}",
      problem.experts, problem.chosen, threads, problem.renormalize);
}

std::unique_ptr<KernelLibrary> makeCudaKernelLibrary(int computeCapability) {
  return std::make_unique<CudaKernelLibrary>(CudaSources(computeCapability));
}

std::unique_ptr<KernelLibrary> makeHopperKernelLibrary() {
  return std::make_unique<CudaKernelLibrary>(CudaSources(90, /*hasWarpgroups=*/true));
}

} // namespace llmc
