// All the memory that a loaded model holds. Nothing is added to it afterwards.
#pragma once

#include "runtime/artifact/MemoryPlan.h"
#include "runtime/device/Device.h"

namespace llmc {

class ModelMemory {
public:
  /// Refuses a model that does not fit before it allocates anything. `cacheTokens` is as in
  /// LoadOptions. The step arrays, counters and all state of training are zeroed.
  static Result<ModelMemory> allocate(const Artifact &artifact, Use use, Device &device,
                                      int64_t cacheTokens);

  /// `pass` says whose saved values are meant, and is below MemoryPlan::passes.
  DeviceAddress address(const BufferRef &buffer, int64_t pass = 0) const;
  DeviceAddress counters(int32_t stream) const {
    return counters_ + plan_.counters.offsets[stream];
  }
  /// Where a dispatch or a host task keeps what lives for it alone.
  DeviceAddress scratch(const Command &command) const {
    return command.kind == Command::Kind::HostTask
               ? hostArena_ + plan_.hostScratchOffsets[command.stream]
               : arena_ + plan_.scratchOffsets[command.stream];
  }
  const MemoryPlan &plan() const { return plan_; }
  int64_t cachePages() const { return cachePages_; }

private:
  ModelMemory(const Artifact &artifact, Use use) : plan_(artifact, use) {}
  Result<DeviceAddress> keep(Result<std::unique_ptr<Allocation>> allocation);
  Result<DeviceAddress> allocateBlock(Device &device, int64_t bytes);

  MemoryPlan plan_;
  BlockLayout cacheLayout_;
  int64_t cachePages_ = 0;
  std::vector<std::unique_ptr<Allocation>> allocations_;
  DeviceAddress weights_ = 0, arena_ = 0, hostArena_ = 0, cache_ = 0, steps_ = 0, counters_ = 0;
  /// Gradients, first moments, second moments, then masters.
  DeviceAddress state_ = 0;
  DeviceAddress pool_ = 0, store_ = 0;
  std::vector<bool> ownMaster_; ///< By weight.
};

} // namespace llmc
