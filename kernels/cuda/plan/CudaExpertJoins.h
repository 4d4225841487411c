// Kernels that spare a mixture of experts some launches in steps of a few tokens. Each plan has one
// variant, which says how many rows it serves. There is none if the problem does not suit it.
#pragma once

#include "kernels/cuda/plan/CudaSource.h"

#include <functional>
#include <optional>

namespace llmc {

/// `matmul` has an RMS norm, and its epilogue writes the routing's logits. After its operands come
/// the normed input, which is written as its factorType(), and then those of the routing.
std::optional<RoutinePlan> planCudaRouter(const MatmulProblem &matmul,
                                          const RoutingProblem &routing, CudaSources sources);

/// The epilogue of MixExperts.cuh, with its operands, takes the place of the problem's own. `plan`
/// plans the result, of which the last operand is then replaced by counters.
std::optional<RoutinePlan>
planCudaMixedExperts(GroupedMatmulProblem problem, bool addsResidual,
                     const std::function<RoutinePlan(const GroupedMatmulProblem &)> &plan);

} // namespace llmc
