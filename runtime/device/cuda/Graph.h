// Captures a list of commands as one CUDA graph.
#pragma once

#include "runtime/device/cuda/Cublas.h"
#include "runtime/device/cuda/Kernels.h"
#include "runtime/device/cuda/Nccl.h"

namespace llmc::cuda {

/// What carries out each kind of launch.
struct Launchers {
  Launchers(const Gpu &gpu, const Ranks &ranks, Traffic &traffic)
      : ranks(ranks), traffic(traffic), nccl(gpu, ranks), kernels(gpu), cublas(gpu) {}

  /// Loads the code and libraries of a launch that is no collective, or refuses it.
  Status ready(const Launch &launch, int32_t stream) {
    return launch.module == kLibrary ? cublas.ready(launch, stream) : kernels.ready(launch);
  }

  const Ranks &ranks;
  Traffic &traffic; ///< Grows with each launch of a graph.
  Nccl nccl;
  Kernels kernels;
  Cublas cublas;
};

/// Uses streams of its own, so the GPU's queue may be busy meanwhile.
Result<std::unique_ptr<Executable>> captureGraph(const Gpu &gpu, Launchers &launchers,
                                                 std::span<const BoundCommand> commands);

} // namespace llmc::cuda
