// The CUDA library's answer to each problem. docs/cuda-kernels.md gives the reasons.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"
#include "kernels/problems/TrainingKernelLibrary.h"

namespace llmc {

RoutinePlan planCudaMatmul(const MatmulProblem &problem, CudaSources sources);
RoutinePlan planCudaGroupedMatmul(const GroupedMatmulProblem &problem, CudaSources sources);
RoutinePlan planCudaAttention(const AttentionProblem &problem, CudaSources sources);
RoutinePlan planCudaDeltaRule(const DeltaRuleProblem &problem, CudaSources sources);

RoutinePlan planCudaTransposedMatmul(const MatmulProblem &problem, CudaSources sources);
RoutinePlan planCudaTransposedGroupedMatmul(const GroupedMatmulProblem &problem,
                                            CudaSources sources);
RoutinePlan planCudaGroupedOuterProduct(const GroupedOuterProductProblem &problem,
                                        CudaSources sources);
RoutinePlan planCudaPackedAttention(const PackedAttentionProblem &problem, CudaSources sources);
RoutinePlan planCudaPackedDeltaRule(const PackedDeltaRuleProblem &problem, CudaSources sources);
RoutinePlan planCudaHeadLoss(const HeadLossProblem &problem, CudaSources sources);

/// While assignments are at most half the experts, few share one, and sorting them gains little.
inline int64_t mostUnsortedRows(const GroupedMatmulProblem &problem) {
  return std::max<int64_t>(1, problem.experts / (2 * problem.chosen));
}

/// The kernels' RoutingShape.
std::string cudaRoutingText(const RoutingProblem &problem, int64_t threads);

/// Whether the kernels of ThinMatmul.cuh take a matrix of these two sides.
constexpr bool isThin(int64_t thin, int64_t wide, DataType type) {
  return thin < 8 && wide % 8 == 0 && type != DataType::F32;
}

/// Adds the variants for all rows that `routine` does not yet serve. Each starts with `before`,
/// which leaves the matmul's input at `input`. A `transposed` weight is [K, columns].
void addWideVariants(const MatmulProblem &problem, const Argument &input, bool transposed,
                     const std::vector<Launch> &before, Routine &routine, CudaSources &sources);

/// What attention over a cache and over packed sequences have in common.
struct CudaAttentionShape {
  int64_t kvHeads = 0, group = 0, headDim = 0;
  DataType type = DataType::F32;
  float scale = 1, softCap = 0;
  PackedAttentionProblem::Columns inputs, gradients;
  ScoreOptions scores;
  DataType cacheType = type;
  float dropout = 0;

  bool fitsTensorCores() const {
    return type != DataType::F32 && headDim % 8 == 0 && headDim <= 256;
  }
  /// The value dimensions that a block of flash attention's forward pass computes, or 0 if there is
  /// no such kernel. Those of a wider head would not fit in a warp's registers, so several blocks
  /// each compute all the scores.
  int64_t flashValueDim() const;
  bool fitsWarpgroups(const CudaSources &sources) const {
    return fitsTensorCores() && sources.hasWarpgroups() && headDim % 64 == 0;
  }
  /// Of a head in a HeadTile.
  int64_t sharedRowBytes(bool warpgroups = false) const {
    return 2 * roundUp(headDim, 16) + (warpgroups ? 0 : 16);
  }
  /// The kernels' AttentionShape.
  std::string text() const;
};

/// The arguments of a ScoreOperands.
template <typename Problem>
std::array<Argument, 2> scoreArguments(const Problem &problem) {
  return {problem.scores.sinks ? Argument::operand(Problem::kSinks) : Argument::bits(0),
          problem.scores.headValues ? Argument::operand(Problem::kHeadValues) : Argument::bits(0)};
}

/// A kernel whose `function` takes a FlashAttentionShape, and its grid.
struct FlashAttentionPlan {
  CudaKernel kernel;
  std::array<Extent, 3> grid;
  std::string shape;   ///< The FlashAttentionShape.
  int64_t queries = 0; ///< In a run.
};
/// Fills in the sizes of `kernel`, and adds the shape to its function.
FlashAttentionPlan planFlashAttention(const CudaAttentionShape &shape, const CudaSources &sources,
                                      CudaKernel kernel);
/// Fills in the sizes of a kernel whose few queries leave memory to bound its speed.
FlashAttentionPlan planFewQueryAttention(const CudaAttentionShape &shape,
                                         const CudaSources &sources, CudaKernel kernel);
/// Enough blocks for HeadRun::find, where a token has `group` heads and a run `length`.
Extent countRuns(int64_t group, int64_t length);
/// The kernels' word for a problem's window.
Argument windowArgument(int64_t window);

} // namespace llmc
