#include "kernels/abi/Step.h"
#include "kernels/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// More would cost the block that merges them more than they save.
constexpr int64_t kMostSplits = 32;

class AttentionPlanner {
public:
  AttentionPlanner(const AttentionProblem &problem, CudaSources &sources)
      : problem_(problem), sources_(sources),
        shape_{problem.kvHeads, problem.heads / problem.kvHeads,
               problem.headDim, problem.cacheType,
               problem.scale,   problem.softCap},
        tensorCores_(shape_.fitsTensorCores()) {}

  Routine plan() {
    addSplitVariants();
    if (tensorCores_ && problem_.maxRows > 1)
      routine_.variants.push_back({.launches = {flashLaunch()}});
    routine_.variants.back().maxRows = kUnbounded;
    return std::move(routine_);
  }

private:
  /// The words of AttentionOperands, and two more.
  std::vector<Argument> argumentsEndingIn(const Argument &first, const Argument &second) const {
    std::vector<Argument> arguments;
    for (int operand = AttentionProblem::kQuery; operand <= AttentionProblem::kOutput; ++operand)
      arguments.push_back(Argument::operand(operand));
    arguments.insert(arguments.end(), {Argument::bits(problem_.pagesPerSeat),
                                       windowArgument(problem_.window), first, second});
    return arguments;
  }

  /// The splits that give each warp one page of the longest context.
  int64_t usefulSplits(int64_t warps) const {
    int64_t positions = problem_.maxContext;
    if (problem_.window > 0 && problem_.window < positions)
      positions = std::min(positions, problem_.window + kPageSize - 1);
    return ceilDiv(positions, warps * kPageSize);
  }

  /// One kernel, with fewer splits in each variant as the rows fill the GPU by themselves.
  void addSplitVariants() {
    const int64_t mostHeads = tensorCores_ || problem_.headDim <= 128 ? 8 : 4;
    const int64_t heads = ceilDiv(shape_.group, ceilDiv(shape_.group, mostHeads));
    const int64_t blocksPerRow = problem_.kvHeads * ceilDiv(shape_.group, heads);
    const Tuning &tuning = problem_.tuning;
    // The warps' results must fit in static shared memory.
    const int64_t partialBytes = 4 * roundUp(problem_.headDim, 4) + 16; // A PartialAttention.
    const int64_t mostWarps = 8 * heads * partialBytes < 48 * 1024 ? 8 : 4;
    const int64_t warps = tuning.pick({"warps", 1, kUnbounded, 4, {2, mostWarps}});
    const int64_t unsplitPages =
        warps * tuning.pick({"unsplit_pages_per_warp", 1, 1, 2, {1, 3, 5}});
    const CudaKernel kernel = {
        .name = "split_attention",
        .header = "SplitAttention.cuh",
        .function = fmt::format(
            "splitAttention<{}, SplitAttentionShape{{.attention = {}, .heads = {}, .warps = {}, "
            ".unsplitPages = {}}}>",
            tensorCores_ ? "TensorCorePageReader" : "PlainPageReader", shape_.text(), heads, warps,
            unsplitPages),
        .parameterType =
            fmt::format("SplitAttentionArguments<{}>", cudaTypeName(problem_.cacheType)),
        .threads = warps * kWarpSize,
        .residentBlocks = (problem_.headDim <= 128 ? 12 : 8) / warps};
    Launch launch = sources_.add(kernel, {Extent::of(Symbol::Rows), Extent::constant(blocksPerRow)},
                                 argumentsEndingIn(Argument::scratch(0), Argument::counters(0)));
    launch.grid[2] = Extent::of(Symbol::Context, 1, warps * kPageSize);

    const int64_t wantedWarps =
        kMultiprocessors * tuning.pick({"warps_per_multiprocessor", 2, kUnbounded, 32, {12, 64}});
    int64_t rows = 0;
    for (int64_t splits = std::min(usefulSplits(warps), kMostSplits); rows < problem_.maxRows;
         splits /= 2) {
      const int64_t fitting =
          splits > 1 ? wantedWarps / (warps * blocksPerRow * splits) : kUnbounded;
      if (fitting <= rows)
        continue;
      rows = std::min(fitting, problem_.maxRows);
      launch.grid[2].limit = splits;
      routine_.variants.push_back(
          {.maxRows = rows, .decodeOnly = tensorCores_ && rows > 1, .launches = {launch}});
      if (splits > 1) {
        routine_.scratchBytes =
            std::max(routine_.scratchBytes, rows * blocksPerRow * splits * heads * partialBytes);
        routine_.counterBytes = rows * blocksPerRow * 4;
      }
    }
  }

  Launch flashLaunch() {
    const FlashAttentionPlan flash = planFlashAttention(
        shape_, sources_,
        {.name = "flash_attention",
         .header = "FlashAttention.cuh",
         .function = "flashAttention",
         .parameterType = fmt::format("FlashAttentionArguments<{}>", cudaTypeName(shape_.type))});
    return sources_.add(flash.kernel, flash.grid,
                        argumentsEndingIn(Argument::size(Extent::of(Symbol::Rows)),
                                          Argument::size(Extent::of(Symbol::Sequences))));
  }

  const AttentionProblem &problem_;
  CudaSources &sources_;
  CudaAttentionShape shape_;
  bool tensorCores_;
  Routine routine_ = {.name = "attention"};
};

} // namespace

Argument windowArgument(int64_t window) {
  const int64_t endless = std::numeric_limits<int32_t>::max();
  return Argument::bits(window > 0 ? std::min(window, endless) : endless);
}

RoutinePlan planCudaAttention(const AttentionProblem &problem, CudaSources sources) {
  Routine routine = AttentionPlanner(problem, sources).plan();
  return sources.finish(std::move(routine));
}

} // namespace llmc
