// Any problem as calls of the prebuilt CPU kernels.
#pragma once

#include "kernels/problems/KernelProblem.h"

namespace llmc {

Routine planOnCpu(const KernelProblem &problem);

} // namespace llmc
