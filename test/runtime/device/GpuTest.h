// A fixture for tests that run on whatever libcuda.so.1 is: a GPU's driver, or the stand-in.
#pragma once

#include "runtime/device/Device.h"
#include "test/support/Expect.h"

#include <deque>

namespace llmc::test {

class GpuTest : public testing::Test {
protected:
  void SetUp() override;
  bool onStandin() const { return device_->name() == "CUDA stand-in"; }

  /// Compiles CUDA C++, in which KERNEL stands for `extern "C" __global__ void`, as module 0.
  Status load(const std::string &source);

  /// Unwritten, and freed when the test ends.
  DeviceAddress reserve(int64_t bytes, bool pinned = false);

  template <typename T>
  DeviceAddress place(const std::vector<T> &values) {
    const DeviceAddress address = reserve(values.size() * sizeof(T));
    EXPECT_OK(device_->upload(address, values.data(), values.size() * sizeof(T)));
    EXPECT_OK(device_->synchronize());
    return address;
  }

  template <typename T>
  std::vector<T> fetch(DeviceAddress address, size_t count) {
    std::vector<T> values(count);
    EXPECT_OK(device_->download(values.data(), address, count * sizeof(T)));
    EXPECT_OK(device_->synchronize());
    return values;
  }

  /// Runs `launch`, which is in module 0 unless `module` says otherwise.
  BoundCommand dispatch(Launch launch, std::vector<uint64_t> arguments, int64_t blocks = 1,
                        int32_t module = 0);
  /// Prepares the commands, launches them once and waits.
  Status run(const std::vector<BoundCommand> &commands);

  std::unique_ptr<Device> device_;

private:
  std::vector<std::unique_ptr<Allocation>> allocations_;
  std::deque<Launch> launches_;
};

BoundCommand onStream(int32_t stream, BoundCommand command);
BoundCommand copyCommand(DeviceAddress source, DeviceAddress destination, uint64_t bytes);
BoundCommand recordEvent(int32_t stream, int32_t event);
BoundCommand waitForEvent(int32_t stream, int32_t event);

/// 0, 1, 2 and so on.
std::vector<int32_t> counting(size_t count);

} // namespace llmc::test
