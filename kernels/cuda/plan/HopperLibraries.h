// The CUDA libraries for sm_90a: those of sm_90, and kernels that use `wgmma` and the copy engine.
#pragma once

#include "kernels/problems/TrainingKernelLibrary.h"

namespace llmc {

inline constexpr std::string_view kHopperArchitecture = "sm_90a";

std::unique_ptr<KernelLibrary> makeHopperKernelLibrary();
std::unique_ptr<TrainingKernelLibrary> makeHopperTrainingKernelLibrary();

} // namespace llmc
