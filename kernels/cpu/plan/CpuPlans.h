// Any problem as calls of the prebuilt CPU kernels.
#pragma once

#include "kernels/problems/KernelProblem.h"

namespace llmc {

/// A choice that today's planner does not offer is passed over.
Routine planOnCpu(KernelProblem problem, std::span<const TunedChoice> choices = {});

} // namespace llmc
