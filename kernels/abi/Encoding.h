// How a matrix lies on a device: as floats, or as codes with scales.
//
// Codes lie in one of two layouts. By row, they are [rows, columns] signed bytes with an f32 scale
// for each row. In groups, they lie in strips, and a code stands for
//   scale * subScale * (level - center) + offset * subOffset
// where the level of an integer code is its unsigned value. Absent multipliers are 1.
#pragma once

#include "kernels/abi/DataType.h"

#include <charconv>
#include <string>

namespace llmc {

/// Which columns of a row share a scale.
struct Grouping {
  int32_t columns = 0; ///< A multiple of kBlockCodes that divides the row, or 0 for no groups.
  /// 16 or 32 if each run of so many columns has int8 multipliers of its own, and else 0.
  int32_t subColumns = 0;
  DataType scaleType = DataType::F32; ///< Of the offsets too.
  bool offsets = false;               ///< Only for integers. Without them, a code has a center.
  bool operator==(const Grouping &) const = default;
};

inline constexpr int64_t kStripRows = 16, kBlockCodes = 32;

struct Encoding {
  DataType element = DataType::F32;
  Grouping grouping;

  constexpr bool isGrouped() const { return grouping.columns > 0; }
  constexpr bool isInteger() const { return element != DataType::F8 && element != DataType::F4; }
  constexpr int center() const {
    return isInteger() && !grouping.offsets ? 1 << (bitsOf(element) - 1) : 0;
  }
  /// The columns over which the scale and the offset stay the same.
  constexpr int64_t runColumns() const {
    return grouping.subColumns > 0 ? grouping.subColumns : grouping.columns;
  }
  bool operator==(const Encoding &) const = default;
};

/// Whether kernels take a matrix of this many columns in this encoding.
constexpr bool isSound(const Encoding &encoding, int64_t columns) {
  const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
  if (!encoding.isGrouped())
    return encoding.grouping == Grouping() && encoding.element <= DataType::F8;
  return isQuantized(encoding.element) && encoding.element <= kLastDataType &&
         group % kBlockCodes == 0 && columns % group == 0 && scaleType <= DataType::F16 &&
         (!offsets || encoding.isInteger()) &&
         (subColumns == 0 || subColumns == kBlockCodes ||
          (subColumns == kBlockCodes / 2 && encoding.element == DataType::I6));
}

/// Such as "bf16", "int8" or "int4.g256.s32.f16.offsets".
inline std::string nameOf(const Encoding &encoding) {
  std::string name(nameOf(encoding.element));
  if (!encoding.isGrouped())
    return name;
  const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
  name += ".g" + std::to_string(group) + (subColumns > 0 ? ".s" + std::to_string(subColumns) : "");
  return name.append(".").append(nameOf(scaleType)).append(offsets ? ".offsets" : "");
}

inline std::optional<Encoding> encodingNamed(std::string_view name) {
  Encoding found;
  for (std::string_view rest = name; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find('.'));
    for (int type = 0; type <= static_cast<int>(kLastDataType); ++type)
      if (word == nameOf(static_cast<DataType>(type)))
        (rest == name ? found.element : found.grouping.scaleType) = static_cast<DataType>(type);
    if (word.starts_with('g') || word.starts_with('s'))
      std::from_chars(word.data() + 1, word.data() + word.size(),
                      word[0] == 'g' ? found.grouping.columns : found.grouping.subColumns);
    found.grouping.offsets |= word == "offsets";
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return nameOf(found) == name && isSound(found, found.grouping.columns) ? std::optional(found)
                                                                         : std::nullopt;
}

/// Where the scales of a matrix that is encoded by row begin. The rows of a stack of experts are
/// counted together, in either layout.
constexpr int64_t scalesOffset(int64_t rows, int64_t columns) {
  return roundUp(rows * columns, 256);
}

/// A strip holds kStripRows rows, with a row innermost in each of its arrays, so that a vector has
/// a lane for each. The last strip is filled up with zeros.
///
/// Its codes come in blocks of kBlockCodes columns. A block has one plane for each bit of a code,
/// and a plane has 4 bytes for each row. Byte b of a row holds bits of column 4 q + b, for these q:
///   8 bits:        plane p has q = p.
///   fewer:         plane p < 4 has the low 4 bits of q = 2 p, and above them those of 2 p + 1;
///   5 bits, too:   bit q of plane 4;
///   6 bits, too:   bits 2 (q % 4) and up of plane 4 + q / 4.
struct StripLayout {
  static constexpr int64_t kPlaneBytes = 4 * kStripRows;
  // In bytes from the strip's start, where its [groups, kStripRows] scales are.
  int64_t offsetsAt, subScalesAt, subOffsetsAt, codesAt;
  int64_t blockBytes, bytes;

  constexpr StripLayout(const Encoding &encoding, int64_t columns) {
    const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
    const int64_t scaleBytes = columns / group * kStripRows * byteSize(scaleType);
    const int64_t subBytes = subColumns > 0 ? columns / subColumns * kStripRows : 0;
    const int64_t arrays = offsets ? 2 : 1;
    offsetsAt = scaleBytes;
    subScalesAt = arrays * scaleBytes;
    subOffsetsAt = subScalesAt + subBytes;
    codesAt = roundUp(subScalesAt + arrays * subBytes, kPlaneBytes);
    blockBytes = bitsOf(encoding.element) * kPlaneBytes;
    bytes = codesAt + columns / kBlockCodes * blockBytes;
  }
};

/// With its scales, if it has any. Of several shards, each has this many of its bytes, in order.
constexpr int64_t matrixBytes(const Encoding &encoding, int64_t rows, int64_t columns,
                              int64_t shards = 1) {
  if (!isQuantized(encoding.element))
    return rows * columns / shards * byteSize(encoding.element);
  const int64_t whole = encoding.isGrouped()
                            ? ceilDiv(rows, kStripRows) * StripLayout(encoding, columns).bytes
                            : scalesOffset(rows, columns) + rows * byteSize(DataType::F32);
  return roundUp(ceilDiv(whole, shards), 16);
}

/// What one row takes, on average.
constexpr int64_t rowBytes(const Encoding &encoding, int64_t columns) {
  if (encoding.isGrouped())
    return StripLayout(encoding, columns).bytes / kStripRows;
  return columns * byteSize(encoding.element) +
         (isQuantized(encoding.element) ? byteSize(DataType::F32) : 0);
}

/// In an 8-bit KV cache, one head of one page has [kPageSize, headDim] signed codes, and then a
/// bf16 scale for each position. These are the bytes that it takes for a position.
constexpr int64_t cachedHeadBytes(DataType type, int64_t headDim) {
  return headDim * byteSize(type) + (isQuantized(type) ? byteSize(DataType::BF16) : 0);
}

} // namespace llmc
