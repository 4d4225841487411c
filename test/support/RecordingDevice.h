// A device that runs no kernels and keeps a record of what it was asked.
#pragma once

#include "runtime/device/Device.h"

#include <deque>
#include <functional>

namespace llmc::test {

/// Its memory is the host's, filled with 0xAB. Like a GPU, it does queued work as late as it may:
/// when the host waits.
class RecordingDevice final : public Device {
public:
  struct Record {
    std::vector<int64_t> allocations, pinnedAllocations; ///< Sizes.
    int64_t uploadedBytes = 0;
    int prepared = 0, liveExecutables = 0;
    int mostExecutables = std::numeric_limits<int>::max(); ///< That it has memory for.
    std::vector<BoundCommand> lastLaunch;
    const BoundCommand *lastLaunchAddress = nullptr;
  };

  bool fixedSizes = true;
  bool hostPointers = false; ///< Whether it admits that the host can reach its memory.
  int64_t free = int64_t{8} << 30;
  int64_t overheadPerLaunch = 0;
  std::string refusedLaunch; ///< Its name.
  /// Shared, so that it can outlive the device.
  std::shared_ptr<Record> record = std::make_shared<Record>();

  size_t queued() const { return queue_.size(); }

  std::string name() const override { return "the test device"; }
  Result<int64_t> freeBytes() override { return free; }
  int64_t overheadBytes(int64_t launches) const override { return launches * overheadPerLaunch; }
  bool needsFixedSizes() const override { return fixedSizes; }
  Result<std::unique_ptr<Allocation>> allocate(int64_t bytes) override;
  Result<std::unique_ptr<Allocation>> allocatePinned(int64_t bytes) override;
  bool isHostPointer(DeviceAddress) const override { return hostPointers; }
  Status upload(DeviceAddress destination, const void *source, int64_t bytes) override;
  Status download(void *destination, DeviceAddress source, int64_t bytes) override;
  Status copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) override;
  Status zero(DeviceAddress destination, int64_t bytes) override;
  Result<std::unique_ptr<Fence>> makeFence() override;
  Status synchronize() override { return runUntil(enqueued_); }
  /// Takes code for sm_90 alone.
  Status loadCode(std::span<const CodeModule> modules, std::string_view architecture) override;
  Status loadLaunch(const Launch &launch, int32_t /*stream*/) override {
    return launch.name == refusedLaunch ? fail("it cannot run {}", launch.name) : Status();
  }
  Result<uint64_t> functionAddress(const std::string &name) override { return name.size(); }
  Result<std::unique_ptr<Executable>> prepare(std::span<const BoundCommand> commands) override;
  Result<double> measureReadBandwidth() override { return fail("the test device has no speed"); }
  Result<double> peakFlops(DataType) override { return measureReadBandwidth(); }

private:
  class QueueFence;
  Status enqueue(std::function<void()> work);
  Status runUntil(size_t count);

  std::deque<std::function<void()>> queue_;
  size_t enqueued_ = 0;
};

} // namespace llmc::test
