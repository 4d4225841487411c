#include "test/support/RecordingDevice.h"

#include <cstring>

namespace llmc::test {
namespace {

class HostAllocation final : public Allocation {
public:
  explicit HostAllocation(int64_t bytes) : memory_(operator new(bytes, kAlignment)) {
    std::memset(memory_, 0xAB, bytes);
  }
  ~HostAllocation() override { operator delete(memory_, kAlignment); }
  DeviceAddress address() const override { return reinterpret_cast<DeviceAddress>(memory_); }

private:
  static constexpr std::align_val_t kAlignment{256};
  void *memory_;
};

class RecordedExecutable final : public Executable {
public:
  RecordedExecutable(RecordingDevice::Record &record, std::span<const BoundCommand> commands)
      : record_(record), commands_(commands) {
    ++record_.prepared;
    ++record_.liveExecutables;
  }
  ~RecordedExecutable() override { --record_.liveExecutables; }

  Status launch() override {
    record_.lastLaunch.assign(commands_.begin(), commands_.end());
    record_.lastLaunchAddress = commands_.data();
    return {};
  }

private:
  RecordingDevice::Record &record_;
  std::span<const BoundCommand> commands_;
};

void *pointerTo(DeviceAddress address) { return reinterpret_cast<void *>(address); }

} // namespace

class RecordingDevice::QueueFence final : public Fence {
public:
  explicit QueueFence(RecordingDevice &device) : device_(device) {}
  Status record() override {
    place_ = device_.enqueued_;
    return {};
  }
  Status wait() override { return device_.runUntil(place_); }

private:
  RecordingDevice &device_;
  size_t place_ = 0;
};

Result<std::unique_ptr<Allocation>> RecordingDevice::allocate(int64_t bytes) {
  record->allocations.push_back(bytes);
  return std::make_unique<HostAllocation>(bytes);
}

Result<std::unique_ptr<Allocation>> RecordingDevice::allocatePinned(int64_t bytes) {
  record->pinnedAllocations.push_back(bytes);
  return std::make_unique<HostAllocation>(bytes);
}

Status RecordingDevice::upload(DeviceAddress destination, const void *source, int64_t bytes) {
  record->uploadedBytes += bytes;
  return enqueue([=] { std::memcpy(pointerTo(destination), source, bytes); });
}

Status RecordingDevice::download(void *destination, DeviceAddress source, int64_t bytes) {
  return enqueue([=] { std::memcpy(destination, pointerTo(source), bytes); });
}

Status RecordingDevice::copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) {
  return download(pointerTo(destination), source, bytes);
}

Status RecordingDevice::zero(DeviceAddress destination, int64_t bytes) {
  return enqueue([=] { std::memset(pointerTo(destination), 0, bytes); });
}

Result<std::unique_ptr<Fence>> RecordingDevice::makeFence() {
  return std::make_unique<QueueFence>(*this);
}

Status RecordingDevice::loadCode(std::span<const CodeModule>, std::string_view architecture) {
  return architecture == "sm_90" ? Status() : fail("cannot run code for {}", architecture);
}

Result<std::unique_ptr<Executable>>
RecordingDevice::prepare(std::span<const BoundCommand> commands) {
  if (record->liveExecutables == record->mostExecutables)
    return fail("out of memory");
  return std::make_unique<RecordedExecutable>(*record, commands);
}

Status RecordingDevice::enqueue(std::function<void()> work) {
  queue_.push_back(std::move(work));
  ++enqueued_;
  return {};
}

Status RecordingDevice::runUntil(size_t count) {
  for (; enqueued_ - queue_.size() < count; queue_.pop_front())
    queue_.front()();
  return {};
}

} // namespace llmc::test
