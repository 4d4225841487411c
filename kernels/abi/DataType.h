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
  I8, ///< Weights alone, with scales: -127 to 127.
  F8, ///< Weights alone, with scales: E4M3, which ends at 448. Never its NaN.
};

constexpr bool isQuantized(DataType type) { return type == DataType::I8 || type == DataType::F8; }

constexpr int64_t byteSize(DataType type) {
  if (isQuantized(type))
    return 1;
  return type == DataType::BF16 || type == DataType::F16 ? 2 : 4;
}

constexpr std::string_view nameOf(DataType type) {
  constexpr std::string_view kNames[] = {"f32", "bf16", "f16", "i32", "int8", "fp8"};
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

/// A quantized matrix is one buffer: [rows, columns] bytes, and from this offset on an f32 scale
/// for each row. An element stands for its value times its row's scale. The rows of a stack of
/// experts are counted together.
constexpr int64_t scalesOffset(int64_t rows, int64_t columns) {
  return roundUp(rows * columns, 256);
}

/// With its scales, if it has any. Of several shards, each has this many of its bytes, in order.
constexpr int64_t matrixBytes(DataType type, int64_t rows, int64_t columns, int64_t shards = 1) {
  if (!isQuantized(type))
    return rows * columns / shards * byteSize(type);
  const int64_t whole = scalesOffset(rows, columns) + rows * byteSize(DataType::F32);
  return roundUp(ceilDiv(whole, shards), 16);
}

} // namespace llmc
