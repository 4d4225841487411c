#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// Of a QuerySummary.
constexpr int64_t kSummaryBytes = 16;

/// Members of a FlashBackwardShape, and the blocks that share a multiprocessor.
struct BackwardBlock {
  int64_t warps, ownTiles, streamed, resident;
  int64_t owned() const { return warps * ownTiles * 16; }
};

class PackedAttentionPlanner {
public:
  PackedAttentionPlanner(const PackedAttentionProblem &problem, CudaSources &sources)
      : problem_(problem), sources_(sources),
        shape_{problem.kvHeads, problem.heads / problem.kvHeads,
               problem.headDim, problem.type,
               problem.scale,   problem.softCap,
               problem.inputs,  problem.gradients,
               problem.scores,  problem.type,
               problem.dropout},
        parameterType_(fmt::format("PackedAttentionArguments<{}, {}>", cudaTypeName(problem.type),
                                   hasScoreOperands())) {}

  Routine plan() {
    using enum PackedAttentionProblem::Operand;
    Routine routine = {.name = problem_.backward ? "attention_backward" : "packed_attention"};
    const Argument none = Argument::bits(0);
    if (hasScoreOperands()) {
      std::ranges::copy(scoreArguments(problem_), std::back_inserter(arguments_));
      arguments_.push_back(problem_.dropout > 0 ? Argument::operand(kSeeds) : none);
    }
    for (int operand = kQuery; operand <= kValueGradient; ++operand)
      arguments_.push_back(problem_.backward || operand <= kLogSumExp ? Argument::operand(operand)
                                                                      : none);
    arguments_.insert(
        arguments_.end(),
        {problem_.backward
             ? reserveScratch(routine, problem_.maxRows * problem_.heads * kSummaryBytes)
             : none,
         parts() > 1 ? reserveScratch(routine, parts() * 2 * problem_.maxRows * keyWidth() * 4)
                     : none,
         Argument::size(Extent::of(Symbol::Rows)), Argument::size(Extent::of(Symbol::Sequences)),
         windowArgument(problem_.window)});
    sources_.define(problem_.scores.code);
    const bool hasFlash = problem_.backward ? shape_.fitsTensorCores() : shape_.flashValueDim() > 0;
    routine.variants.push_back({.launches = hasFlash ? flashLaunches() : plainLaunches()});
    return routine;
  }

private:
  bool hasScoreOperands() const {
    return problem_.scores.sinks || problem_.scores.headValues || problem_.dropout > 0;
  }

  std::vector<Launch> plainLaunches() {
    if (!problem_.backward)
      return {plainLaunch("plain_attention", "plainAttention", problem_.heads)};
    return {plainLaunch("plain_query_gradient", "plainQueryGradient", problem_.heads),
            plainLaunch("plain_key_value_gradient", "plainKeyValueGradient", problem_.kvHeads)};
  }

  /// A warp for each of a row's `heads`.
  Launch plainLaunch(const char *name, const char *function, int64_t heads) {
    const int64_t warps = 4;
    const CudaKernel kernel = {.name = name,
                               .header = "PlainAttention.cuh",
                               .function =
                                   fmt::format("{}<AttentionShape{}>", function, shape_.text()),
                               .parameterType = parameterType_,
                               .threads = warps * kWarpSize};
    return sources_.add(kernel, {Extent::of(Symbol::Rows, heads, warps)}, arguments_);
  }

  std::vector<Launch> flashLaunches() {
    if (!problem_.backward) {
      const FlashAttentionPlan flash = planFlashAttention(shape_, sources_,
                                                          {.name = "packed_flash_attention",
                                                           .header = "PackedFlashAttention.cuh",
                                                           .function = "packedFlashAttention",
                                                           .parameterType = parameterType_});
      return {sources_.add(flash.kernel, flash.grid, arguments_)};
    }
    // The queries come first, since that kernel leaves their summaries for the others.
    std::vector<Launch> launches = {backwardLaunch("flash_query_gradient", "Queries", true)};
    if (shape_.headDim <= 128) {
      launches.push_back(backwardLaunch("flash_key_value_gradient", "KeysAndValues", false));
    } else { // Both gradients would not fit in a warp's registers.
      launches.push_back(backwardLaunch("flash_key_gradient", "Keys", false));
      launches.push_back(backwardLaunch("flash_value_gradient", "Values", false));
    }
    if (parts() > 1)
      launches.push_back(partSumLaunch());
    return launches;
  }

  int64_t keyWidth() const { return shape_.kvHeads * shape_.headDim; }
  bool usesWarpgroups() const { return shape_.fitsWarpgroups(sources_); }

  BackwardBlock chooseBlock(bool ownsQueries) const {
    if (usesWarpgroups()) {
      if (shape_.headDim == 64)
        return ownsQueries ? BackwardBlock{8, 1, 64, 2} : BackwardBlock{4, 1, 64, 3};
      return shape_.headDim == 128 ? BackwardBlock{4, 1, 64, 2} : BackwardBlock{8, 1, 32, 1};
    }
    // A lane has at most 128 sums of results, and 64 of scores and their gradients.
    const bool roomy = sources_.hasLargeSharedMemory();
    if (shape_.headDim <= 64)
      return {4, 2, 32, 2};
    if (shape_.headDim <= 128)
      return {4, 1, roomy ? 64 : 32, 2};
    return {roomy ? 4 : 2, 1, 16, 2};
  }

  /// Few KV heads make few runs of keys, each of which meets many queries. Those are then shared
  /// out among more blocks.
  int64_t parts() const {
    if (!problem_.backward || !shape_.fitsTensorCores())
      return 1;
    const BackwardBlock block = chooseBlock(false);
    const int64_t runs = shape_.kvHeads * ceilDiv(problem_.maxRows, block.owned());
    return std::clamp<int64_t>(block.resident * kMultiprocessors / runs, 1, shape_.group);
  }

  Launch backwardLaunch(const char *name, const char *gradients, bool ownsQueries) {
    const BackwardBlock block = chooseBlock(ownsQueries);
    const int64_t blocksPerRun = ownsQueries ? 1 : parts();
    const CudaKernel kernel = {
        .name = name,
        .header = "FlashBackward.cuh",
        .function = fmt::format("flashBackward<FlashBackwardShape{{.attention = {}, "
                                ".gradients = Gradients::{}, .warpgroups = {}, .warps = {}, "
                                ".ownTiles = {}, .streamed = {}, .parts = {}}}>",
                                shape_.text(), gradients, usesWarpgroups(), block.warps,
                                block.ownTiles, block.streamed, blocksPerRun),
        .parameterType = parameterType_,
        .threads = block.warps * kWarpSize,
        .residentBlocks = block.resident,
        .sharedBytes =
            2 * (block.owned() + 2 * block.streamed) * shape_.sharedRowBytes(usesWarpgroups()) +
            2 * block.streamed * kSummaryBytes,
        .usesHopper = usesWarpgroups()};
    return sources_.add(kernel,
                        {Extent::constant(shape_.kvHeads),
                         countRuns(ownsQueries ? shape_.group : 1, block.owned()),
                         Extent::constant(blocksPerRun)},
                        arguments_);
  }

  Launch partSumLaunch() {
    const int64_t threads = 256;
    const CudaKernel kernel = {
        .name = "sum_parts",
        .header = "FlashBackward.cuh",
        .function = fmt::format("sumParts<AttentionShape{}, {}>", shape_.text(), parts()),
        .parameterType = parameterType_,
        .threads = threads};
    return sources_.add(kernel,
                        {Extent::of(Symbol::Rows, keyWidth(), 4 * threads), Extent::constant(2)},
                        arguments_);
  }

  const PackedAttentionProblem &problem_;
  CudaSources &sources_;
  CudaAttentionShape shape_;
  std::string parameterType_;
  std::vector<Argument> arguments_;
};

} // namespace

RoutinePlan planCudaPackedAttention(const PackedAttentionProblem &problem, CudaSources sources) {
  Routine routine = PackedAttentionPlanner(problem, sources).plan();
  return sources.finish(std::move(routine));
}

} // namespace llmc
