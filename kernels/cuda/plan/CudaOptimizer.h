// The optimizer's kernels, for many parameters in one launch.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"
#include "kernels/problems/TrainingKernelLibrary.h"

#include <span>

namespace llmc {

/// What the 4 KiB of a launch's arguments have room for.
inline constexpr size_t kMostSquareSums = 127, kMostAdamWs = 73;

/// The operands are those of each problem in turn. All name the same settings.
RoutinePlan planCudaOptimizer(std::span<const SquareSumProblem> problems, CudaSources sources);
/// Likewise. The weights that are not f32 have one type.
RoutinePlan planCudaOptimizer(std::span<const AdamWProblem> problems, CudaSources sources);

} // namespace llmc
