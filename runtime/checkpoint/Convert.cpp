// Each conversion computes all its cases and then selects one, so that its loop vectorises on any
// instruction set.
#include "runtime/checkpoint/Convert.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstring>

namespace llmc {
namespace {

constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kMagnitude = 0x7fffffff;

// Each type widens to, and narrows from, the bits of an f32. A magnitude from kLeastOverflow on
// narrows to infinity.

struct F32 {
  using Bits = uint32_t;
  static constexpr uint32_t kLeastOverflow = kInfinity;
  static uint32_t widen(Bits bits) { return bits; }
  static Bits narrow(uint32_t bits) { return bits; }
};

struct BF16 {
  using Bits = uint16_t;
  static constexpr uint32_t kLeastOverflow = kInfinity - 0x8000;
  static uint32_t widen(Bits bits) { return uint32_t{bits} << 16; }
  static Bits narrow(uint32_t bits) {
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const uint32_t quietNan = bits | 0x400000;
    return ((bits & kMagnitude) > kInfinity ? quietNan : rounded) >> 16;
  }
};

struct F16 {
  using Bits = uint16_t;
  static constexpr auto kLeastOverflow = std::bit_cast<uint32_t>(65520.0F);
  static constexpr uint32_t kBiasDifference = (127 - 15) << 23;

  static uint32_t widen(Bits bits) {
    const int32_t magnitude = bits & 0x7fff;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + kBiasDifference;
    const uint32_t special = magnitude << 13 | kInfinity;
    const uint32_t finite = magnitude < 0x400 ? subnormal : normal;
    return (bits & 0x8000U) << 16 | (magnitude < 0x7c00 ? finite : special);
  }

  static Bits narrow(uint32_t bits) {
    const uint32_t magnitude = bits & kMagnitude;
    // An f32 near 0.5 has the spacing of f16's subnormals, so the addition does the rounding.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                               std::bit_cast<uint32_t>(0.5F);
    const uint32_t normal = (magnitude - kBiasDifference + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t special = magnitude > kInfinity ? 0x7e00 : 0x7c00;
    const uint32_t finite = magnitude < std::bit_cast<uint32_t>(0x1p-14F) ? subnormal : normal;
    return (bits >> 16 & 0x8000) |
           (magnitude < std::bit_cast<uint32_t>(0x1p16F) ? finite : special);
  }
};

template <typename To>
bool overflows(uint32_t bits) {
  // Below the range, the difference wraps round.
  return (bits & kMagnitude) - To::kLeastOverflow < kInfinity - To::kLeastOverflow;
}

template <typename Visitor>
void withType(DataType type, Visitor visit) {
  assert(type != DataType::I32);
  if (type == DataType::F32)
    visit(F32());
  else if (type == DataType::BF16)
    visit(BF16());
  else
    visit(F16());
}

/// Copies by memcpy, since the caller's arrays may be of float or of bytes.
template <typename From>
uint32_t widened(const std::byte *source, int64_t index) {
  typename From::Bits stored;
  std::memcpy(&stored, source + index * sizeof stored, sizeof stored);
  return From::widen(stored);
}

template <typename From, typename To>
std::optional<float> convert(const std::byte *__restrict source, std::byte *__restrict destination,
                             int64_t count) {
  uint32_t overflowed = 0;
  for (int64_t index = 0; index < count; ++index) {
    const uint32_t bits = widened<From>(source, index);
    const typename To::Bits converted = To::narrow(bits);
    std::memcpy(destination + index * sizeof converted, &converted, sizeof converted);
    overflowed |= uint32_t{overflows<To>(bits)};
  }
  for (int64_t index = 0; overflowed != 0 && index < count; ++index)
    if (const uint32_t bits = widened<From>(source, index); overflows<To>(bits))
      return std::bit_cast<float>(bits);
  return std::nullopt;
}

/// Source rows are often a power of two apart, so few of them fit in the cache at once. A square
/// of this side is gathered first, and then written out in whole vectors.
constexpr int64_t kSquare = 8;

template <typename Bits>
void transpose(const std::byte *source, int64_t rows, int64_t columns, std::byte *destination,
               int64_t destinationStride) {
  constexpr int64_t kBytes = sizeof(Bits);
  const auto moveBlock = [=](int64_t row, int64_t height, int64_t column,
                             int64_t width) __attribute__((always_inline)) {
    Bits square[kSquare][kSquare];
    for (int64_t down = 0; down < height; ++down)
      for (int64_t across = 0; across < width; ++across)
        std::memcpy(&square[across][down],
                    source + ((row + down) * columns + column + across) * kBytes, kBytes);
    for (int64_t across = 0; across < width; ++across)
      std::memcpy(destination + (column + across) * destinationStride + row * kBytes,
                  square[across], height * kBytes);
  };
  for (int64_t column = 0; column < columns; column += kSquare)
    for (int64_t row = 0; row < rows; row += kSquare) {
      // With constant sizes the loops unroll.
      if (row + kSquare <= rows && column + kSquare <= columns)
        moveBlock(row, kSquare, column, kSquare);
      else
        moveBlock(row, std::min(kSquare, rows - row), column, std::min(kSquare, columns - column));
    }
}

} // namespace

std::optional<float> convertFloats(DataType from, const void *source, DataType to,
                                   void *destination, int64_t count) {
  std::optional<float> overflow;
  if (from == to) {
    std::memcpy(destination, source, count * byteSize(to));
    return overflow;
  }
  withType(from, [&]<typename From>(From) {
    withType(to, [&]<typename To>(To) {
      overflow = convert<From, To>(static_cast<const std::byte *>(source),
                                   static_cast<std::byte *>(destination), count);
    });
  });
  return overflow;
}

Status convertWeights(std::string_view tensor, DataType from, const void *source, DataType to,
                      void *destination, int64_t count) {
  const std::optional<float> overflow = convertFloats(from, source, to, destination, count);
  if (!overflow)
    return {};
  return fail("{} has the value {}, which is too large for {}; use --dtype f32{}", tensor,
              *overflow, nameOf(to), to == DataType::F16 ? ", or bf16 in place of f16" : "");
}

int64_t countNotFinite(const float *values, int64_t count) {
  int64_t found = 0;
  for (int64_t index = 0; index < count; ++index)
    found += (std::bit_cast<uint32_t>(values[index]) & kInfinity) == kInfinity;
  return found;
}

void transposeFloats(DataType type, const void *source, int64_t rows, int64_t columns,
                     void *destination, int64_t destinationStride) {
  const auto run = byteSize(type) == 2 ? transpose<uint16_t> : transpose<uint32_t>;
  run(static_cast<const std::byte *>(source), rows, columns, static_cast<std::byte *>(destination),
      destinationStride);
}

} // namespace llmc
