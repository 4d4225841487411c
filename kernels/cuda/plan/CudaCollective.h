// Collectives on CUDA: NCCL's call, and the kernel that arranges its parts.
#pragma once

#include "kernels/problems/CollectivePlans.h"

namespace llmc {

RoutinePlan planCudaCollective(const CollectiveProblem &problem, int computeCapability);

} // namespace llmc
