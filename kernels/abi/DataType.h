// Storage types. Kernels compute in f32 whatever they load and store.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace llmc {

enum class DataType : uint8_t {
  F32,
  BF16,
  F16,
  I32,
  // The rest are codes, which stand for numbers only with their scales: see Encoding.h.
  I8,
  F8, ///< E4M3, which ends at 448. Never its NaN.
  I4,
  I5,
  I6,
  F4, ///< E2M1, which ends at 6.
};
inline constexpr DataType kLastDataType = DataType::F4;

constexpr bool isQuantized(DataType type) { return type >= DataType::I8; }

constexpr int64_t bitsOf(DataType type) {
  constexpr int64_t kBits[] = {32, 16, 16, 32, 8, 8, 4, 5, 6, 4};
  return kBits[static_cast<int>(type)];
}

/// Of one element by itself.
constexpr int64_t byteSize(DataType type) { return (bitsOf(type) + 7) / 8; }

constexpr std::string_view nameOf(DataType type) {
  constexpr std::string_view kNames[] = {"f32", "bf16", "f16",  "i32",  "int8",
                                         "fp8", "int4", "int5", "int6", "fp4"};
  return kNames[static_cast<int>(type)];
}

constexpr std::optional<DataType> floatTypeNamed(std::string_view name) {
  for (const DataType type : {DataType::F32, DataType::BF16, DataType::F16})
    if (name == nameOf(type))
      return type;
  return std::nullopt;
}

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t roundUp(int64_t value, int64_t step) { return ceilDiv(value, step) * step; }

} // namespace llmc
