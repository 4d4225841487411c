#include "kernels/abi/Step.h"
#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// Flash attention takes one block through a sequence's whole context, however few its queries are.
/// Up to these tokens, the context is split.
constexpr int64_t kFewTokens = 32;
constexpr int64_t kAnyTokens = std::numeric_limits<int32_t>::max();
/// Their splits' results are large, and with fewer pages would outweigh the keys and values.
constexpr int64_t kLeastPagesOfRun = 8;

class AttentionPlanner {
public:
  AttentionPlanner(const AttentionProblem &problem, CudaSources &sources)
      : problem_(problem), sources_(sources), shape_{problem.kvHeads,
                                                     problem.heads / problem.kvHeads,
                                                     problem.headDim,
                                                     problem.factorType(),
                                                     problem.scale,
                                                     problem.softCap,
                                                     {},
                                                     {},
                                                     problem.scores,
                                                     problem.cacheType},
        tensorCores_(shape_.fitsTensorCores()) {}

  Routine plan() {
    sources_.define(problem_.scores.code);
    if (shape_.flashValueDim() == 0) {
      addVariantsByRows(splitLaunch(problem_.picked ? Tokens::Picked : Tokens::Any),
                        problem_.maxRows);
    } else if (problem_.picked) {
      routine_.variants.push_back({.launches = fewTokenLaunches()});
    } else if (!tensorCores_) { // Only flash attention has them for wide heads, so it decodes too.
      addFlashVariants();
    } else {
      addVariantsByRows(splitLaunch(Tokens::One), problem_.maxSequences);
      for (Variant &variant : routine_.variants)
        variant.decodeOnly = variant.maxRows > 1;
      if (problem_.maxRows > 1)
        addFlashVariants();
    }
    routine_.variants.back().maxRows = kUnbounded;
    return std::move(routine_);
  }

private:
  /// What a sequence must bring for a split kernel to serve it.
  enum class Tokens : uint8_t { One, Any, Picked };

  /// The arguments of AttentionOperands, the step's sizes, and `rest`.
  std::vector<Argument> argumentsEndingIn(std::initializer_list<Argument> rest) const {
    std::vector<Argument> arguments;
    for (int operand = AttentionProblem::kQuery; operand <= AttentionProblem::kOutput; ++operand)
      arguments.push_back(Argument::operand(operand));
    std::ranges::copy(scoreArguments(problem_), std::back_inserter(arguments));
    arguments.insert(arguments.end(),
                     {Argument::bits(problem_.pagesPerBatchSlot), windowArgument(problem_.window),
                      Argument::size(Extent::of(Symbol::Rows)),
                      Argument::size(Extent::of(Symbol::Sequences))});
    arguments.insert(arguments.end(), rest);
    return arguments;
  }

  void chooseSplits() {
    const int64_t mostHeads = tensorCores_ || problem_.headDim <= 128 ? 8 : 4;
    heads_ = ceilDiv(shape_.group, ceilDiv(shape_.group, mostHeads));
    headBlocks_ = problem_.kvHeads * ceilDiv(shape_.group, heads_);
    const Tuning &tuning = problem_.tuning;
    // The warps' results must fit in static shared memory.
    const int64_t mostWarps = 8 * heads_ * partialBytes(problem_.headDim) < 47 * 1024 ? 8 : 4;
    warps_ = tuning.pick({"warps", 1, kUnbounded, 4, {2, mostWarps}});
    unsplitPages_ = warps_ * tuning.pick({"unsplit_pages_per_warp", 1, 1, 2, {1, 3, 5}});
    // One token fills the GPU with these. More would only add to the merging.
    mostSplits_ = std::clamp<int64_t>(2 * kMultiprocessors / headBlocks_, 32, 128);
    const int64_t wantedWarps =
        kMultiprocessors * tuning.pick({"warps_per_multiprocessor", 2, kUnbounded, 32, {12, 64}});
    budget_ = std::clamp<int64_t>(wantedWarps / (warps_ * headBlocks_), 1,
                                  problem_.maxRows * usefulSplits());
  }

  /// Of a PartialAttention.
  static int64_t partialBytes(int64_t dims) { return 4 * roundUp(dims, 4) + 16; }

  /// The most that a token sees.
  int64_t mostPages() const {
    int64_t positions = problem_.maxContext;
    if (problem_.window > 0 && problem_.window < positions)
      positions = std::min(positions, problem_.window + kPageSize - 1);
    return ceilDiv(positions, kPageSize);
  }

  /// The most that a token of the longest context gets.
  int64_t usefulSplits() const { return std::min(ceilDiv(mostPages(), warps_), mostSplits_); }

  Launch splitLaunch(Tokens tokens) {
    chooseSplits();
    routine_.scratchBytes = headBlocks_ * 2 * budget_ * heads_ * partialBytes(problem_.headDim);
    routine_.counterBytes = headBlocks_ * budget_ * 4;
    const CudaKernel kernel = {
        .name = "split_attention",
        .header = "SplitAttention.cuh",
        .function = fmt::format(
            "splitAttention<{}, SplitAttentionShape{{.attention = {}, .heads = {}, .rule = "
            "{{.warps = {}, .leastPages = {}, .unsplitPages = {}, .mostSplits = {}, .mostTokens = "
            "{}, "
            ".decodes = {}, .picked = {}}}}}>",
            tensorCores_ ? "TensorCorePageReader" : "PlainPageReader", shape_.text(), heads_,
            warps_, warps_, unsplitPages_, mostSplits_, kAnyTokens, tokens == Tokens::One,
            tokens == Tokens::Picked),
        .parameterType = fmt::format("SplitAttentionArguments<{}>", cudaTypeName(shape_.type)),
        .threads = warps_ * kWarpSize,
        .residentBlocks = (problem_.headDim <= 128 ? 12 : 8) / warps_};
    return sources_.add(
        kernel, {Extent::constant(headBlocks_)},
        argumentsEndingIn({Argument::bits(budget_), Argument::scratch(0), Argument::counters(0)}));
  }

  /// Any grid is right, but a block without work still takes time. A few short rows use little of
  /// the budget, so their grids follow the context. From there on one grid serves every context.
  void addVariantsByRows(Launch launch, int64_t maxRows) {
    for (int64_t rows = 1; rows == 1 || 8 * rows <= budget_; rows *= 2) {
      launch.grid[1] = Extent::of(Symbol::Context, rows, warps_ * kPageSize);
      launch.grid[1].limit = std::min(rows * usefulSplits(), rows + budget_);
      routine_.variants.push_back({.maxRows = rows, .launches = {launch}});
      if (rows >= maxRows)
        return;
    }
    launch.grid[1] = {{{Symbol::Rows}, {Symbol::One, budget_}}, kMostGridRows};
    routine_.variants.push_back({.maxRows = maxRows, .launches = {launch}});
  }

  /// For the sequences that bring a few tokens, or that decode beside others that do not.
  std::vector<Launch> fewTokenLaunches() {
    FlashAttentionPlan plan = planFewQueryAttention(
        shape_, sources_,
        {.name = "split_flash_attention",
         .header = "SplitFlashAttention.cuh",
         .parameterType = fmt::format("SplitFlashArguments<{}>", cudaTypeName(shape_.type))});
    CudaKernel &kernel = plan.kernel;
    const int64_t valueDim = shape_.flashValueDim();
    const int64_t blocksPerSplit = problem_.kvHeads * (problem_.headDim / valueDim);
    // One wave of blocks: more would only add to the merging.
    const int64_t wave =
        std::max<int64_t>(kMultiprocessors * kernel.residentBlocks / blocksPerSplit, 1);
    const int64_t mostSplits = std::min(wave, kMultiprocessors);
    const int64_t useful = std::min(ceilDiv(mostPages(), kLeastPagesOfRun), mostSplits);
    const int64_t runs = ceilDiv(kFewTokens * shape_.group, plan.queries);
    const int64_t budget = useful == 1 ? 0 : std::min(wave, problem_.maxSequences * runs * useful);
    routine_.scratchBytes = std::max(routine_.scratchBytes, blocksPerSplit * budget * plan.queries *
                                                                partialBytes(valueDim));

    const std::string parameters = fmt::format(
        "<{}, SplitRule{{.warps = {}, .leastPages = {}, .unsplitPages = {}, .mostSplits = {}, "
        ".mostTokens = {}, .decodes = false, .picked = {}, .queriesPerToken = {}, "
        ".queriesPerRun = {}}}>",
        plan.shape, kernel.threads / kWarpSize, kLeastPagesOfRun, kLeastPagesOfRun, mostSplits,
        kFewTokens, problem_.picked, shape_.group, plan.queries);
    plan.grid[1] = {{{Symbol::Sequences, std::max(useful, runs)}, {Symbol::One}},
                    std::min(problem_.maxSequences + 1 + wave, kMostGridRows)};
    const std::vector<Argument> arguments = argumentsEndingIn(
        {Argument::bits(budget), budget > 0 ? Argument::scratch(0) : Argument::bits(0)});
    kernel.function = "splitFlashAttention" + parameters;
    std::vector launches{sources_.add(kernel, plan.grid, arguments)};
    if (budget > 0) {
      kernel.name = "merge_splits";
      kernel.function = "mergeSplits" + parameters;
      kernel.sharedBytes = 0;
      launches.push_back(sources_.add(kernel, plan.grid, arguments));
    }
    return launches;
  }

  void addFlashVariants() {
    std::vector<Launch> launches = fewTokenLaunches();
    routine_.variants.push_back({.maxRows = kFewTokens, .launches = launches});
    if (problem_.maxRows <= kFewTokens)
      return;
    const FlashAttentionPlan flash = planFlashAttention(
        shape_, sources_,
        {.name = "flash_attention",
         .header = "FlashAttention.cuh",
         .function = "flashAttention",
         .parameterType = fmt::format("FlashAttentionArguments<{}>", cudaTypeName(shape_.type))});
    launches.push_back(
        sources_.add(flash.kernel, flash.grid, argumentsEndingIn({Argument::bits(kFewTokens)})));
    routine_.variants.push_back({.launches = std::move(launches)});
  }

  const AttentionProblem &problem_;
  CudaSources &sources_;
  CudaAttentionShape shape_;
  bool tensorCores_;
  int64_t heads_ = 0;      ///< Query heads in a block.
  int64_t headBlocks_ = 0; ///< Blocks for all the heads of one split.
  int64_t warps_ = 0, unsplitPages_ = 0, mostSplits_ = 0, budget_ = 0;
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
