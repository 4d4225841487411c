// Collectives between GPUs, through NCCL.
#pragma once

#include "runtime/collectives/CollectiveCall.h"
#include "runtime/collectives/Ranks.h"
#include "runtime/device/cuda/Driver.h"

namespace llmc::cuda {

Result<SharedLibrary> openNccl();

/// The ordinal of this rank's GPU. Ranks may share one only if LLMC_SHARE_GPUS is 1.
Result<int> chooseGpu(const Ranks &ranks);

class Nccl {
public:
  Nccl(const Gpu &gpu, const Ranks &ranks) : gpu_(gpu), ranks_(ranks) {}

  /// Gives the channel a communicator and runs `kind` on it once, unless that is done: NCCL
  /// connects and allocates on first use. The whole group must call it, before any capture.
  Status ready(const Channel &channel, CollectiveKind kind);
  Status launch(const CollectiveCall &call, int32_t stream, CUstream handle) const;
  /// On the GPU's queue, and never in a graph: NCCL would tie it to the one graph that the other
  /// stage captured with it, and stages pair their graphs freely.
  Status exchange(const StageExchange &buffers) const;

private:
  struct Connection {
    struct ncclComm *communicator = nullptr;
    std::set<CollectiveKind> rehearsed;
  };

  Result<struct ncclComm *> connect(AxisSet axes) const;
  Status rehearse(const Channel &channel, CollectiveKind kind) const;

  const Gpu &gpu_;
  const Ranks &ranks_;
  std::map<Channel, Connection> connections_;
};

} // namespace llmc::cuda
