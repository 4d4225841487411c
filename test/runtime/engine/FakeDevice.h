// A device in host memory that can put its work off for as long as the contract allows.
#pragma once

#include "runtime/device/Device.h"

#include <cstring>
#include <deque>
#include <functional>

namespace llmc::test {

/// When it defers, a copy reads its source only once the host waits for a later fence. So a host
/// that reuses staging memory too soon, or reads a result too soon, gets wrong answers.
class FakeDevice : public Device {
public:
  FakeDevice(bool defers, bool fixedSizes, const Ranks &ranks)
      : defers_(defers), fixedSizes_(fixedSizes) {
    ranks_ = ranks;
  }

  int64_t allocations = 0, copies = 0;
  int64_t idleWaits = 0; ///< Waits for a fence behind which no more work was queued.

  Status enqueue(std::function<void()> work) {
    pending_.push_back(std::move(work));
    return defers_ ? Status() : synchronize();
  }
  bool idle() const { return pending_.empty(); }

  std::string name() const override { return "fake"; }
  bool needsFixedSizes() const override { return fixedSizes_; }

  Result<std::unique_ptr<Allocation>> allocate(int64_t bytes) override {
    ++allocations;
    return std::make_unique<Memory>(bytes);
  }
  Result<std::unique_ptr<Allocation>> allocatePinned(int64_t bytes) override {
    return allocate(bytes);
  }
  Result<std::unique_ptr<Fence>> makeFence() override {
    ++allocations;
    return std::make_unique<Marker>(*this);
  }

  Status upload(DeviceAddress destination, const void *source, int64_t bytes) override {
    return copy(destination, reinterpret_cast<DeviceAddress>(source), bytes);
  }
  Status download(void *destination, DeviceAddress source, int64_t bytes) override {
    return copy(reinterpret_cast<DeviceAddress>(destination), source, bytes);
  }
  Status copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) override {
    ++copies;
    return enqueue([=] {
      std::memcpy(reinterpret_cast<void *>(destination), reinterpret_cast<void *>(source), bytes);
    });
  }
  Status zero(DeviceAddress start, int64_t bytes) override {
    return enqueue([=] { std::memset(reinterpret_cast<void *>(start), 0, bytes); });
  }
  Status synchronize() override {
    workUntil(done_ + std::ssize(pending_));
    return {};
  }

  Result<int64_t> freeBytes() override { return unused(); }
  Status loadCode(std::span<const CodeModule>, std::string_view) override { return unused(); }
  Result<uint64_t> functionAddress(const std::string &) override { return unused(); }
  Result<std::unique_ptr<Executable>> prepare(std::span<const BoundCommand>) override {
    return unused();
  }
  Result<double> measureReadBandwidth() override { return unused(); }
  Result<double> peakFlops(DataType) override { return unused(); }

private:
  struct Memory : Allocation {
    explicit Memory(int64_t size) : bytes(size, 0x5a) {}
    DeviceAddress address() const override { return reinterpret_cast<DeviceAddress>(bytes.data()); }
    std::vector<uint8_t> bytes;
  };

  struct Marker : Fence {
    explicit Marker(FakeDevice &device) : device(device) {}
    Status record() override {
      position = device.done_ + std::ssize(device.pending_);
      return {};
    }
    Status wait() override {
      device.workUntil(position);
      device.idleWaits += device.idle();
      return {};
    }
    FakeDevice &device;
    int64_t position = 0;
  };

  static Status unused() { return fail("the engine has no reason to call this"); }

  void workUntil(int64_t position) {
    for (; done_ < position; ++done_) {
      pending_.front()();
      pending_.pop_front();
    }
  }

  bool defers_, fixedSizes_;
  std::deque<std::function<void()>> pending_;
  int64_t done_ = 0;
};

} // namespace llmc::test
