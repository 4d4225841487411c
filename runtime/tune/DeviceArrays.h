// Arrays on a device that hold made-up numbers.
#pragma once

#include "kernels/abi/Encoding.h"
#include "runtime/device/Device.h"

#include <random>

namespace llmc {

/// Owns every array that it makes.
class DeviceArrays {
public:
  explicit DeviceArrays(Device &device) : device_(device) {}
  DeviceArrays(const DeviceArrays &) = delete;
  DeviceArrays &operator=(const DeviceArrays &) = delete;
  ~DeviceArrays() { std::ignore = device_.synchronize(); }

  Result<DeviceAddress> uninitialised(int64_t bytes);
  Result<DeviceAddress> integers(const std::vector<int32_t> &values);
  /// Uniform between -1 and 1.
  Result<DeviceAddress> floats(DataType type, int64_t count);

  /// Fills a weight of any type, whose rows then have a length near 1.
  Status fillMatrix(DeviceAddress address, const Encoding &encoding, int64_t rows, int64_t columns);
  /// Fills `bytes` with copies of `pattern`.
  Status repeat(DeviceAddress address, int64_t bytes, std::string_view pattern);

  std::mt19937 &random() { return random_; }

private:
  std::vector<float> draw(int64_t count, float least, float most);
  std::string drawStrip(const Encoding &encoding, int64_t columns, float reach);
  Status fillFloats(DeviceAddress address, DataType type, int64_t count, float least, float most);

  Device &device_;
  std::vector<std::unique_ptr<Allocation>> allocations_;
  std::mt19937 random_;
};

} // namespace llmc
