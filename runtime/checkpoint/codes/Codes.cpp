#include "runtime/checkpoint/codes/Codes.h"

#include "runtime/checkpoint/Convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace llmc {
namespace {

using Levels = std::array<float, 256>;

/// Of a float with a sign, and these many bits of exponent and of fraction.
Levels floatLevels(int exponentBits, int fractionBits) {
  Levels levels{};
  const int sign = 1 << (exponentBits + fractionBits), bias = (1 << (exponentBits - 1)) - 1;
  for (int code = 0; code < sign; ++code) {
    const int exponent = code >> fractionBits, fraction = code % (1 << fractionBits);
    levels[code] = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1 << fractionBits : 0)),
                              std::max(exponent, 1) - bias - fractionBits);
    levels[sign + code] = -levels[code];
  }
  return levels;
}

/// The planes of one block, for one row. `quads` has its codes, four to a word.
std::array<uint32_t, 8> planesOf(int64_t bits, const std::array<uint32_t, 8> &quads) {
  if (bits == 8)
    return quads;
  std::array<uint32_t, 8> planes{};
  for (int quad = 0; quad < 8; ++quad) {
    planes[quad / 2] |= (quads[quad] & 0x0f0f0f0f) << (quad % 2 * 4);
    if (bits == 5)
      planes[4] |= (quads[quad] >> 4 & 0x01010101) << quad;
    else if (bits == 6)
      planes[4 + quad / 4] |= (quads[quad] >> 4 & 0x03030303) << (quad % 4 * 2);
  }
  return planes;
}

void packScales(const Encoding &encoding, const Codes &codes, int64_t firstRow, int64_t rows,
                std::byte *strip) {
  const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
  const StripLayout layout(encoding, codes.columns);
  for (int64_t column = 0; column < codes.columns; column += group) {
    float scales[kStripRows], groupOffsets[kStripRows];
    for (int64_t row = 0; row < rows; ++row) {
      scales[row] = codes.runsAt(firstRow + row, column)->scale;
      groupOffsets[row] = codes.runsAt(firstRow + row, column)->offset;
    }
    std::byte *place = strip + column / group * kStripRows * byteSize(scaleType);
    convertFloats(DataType::F32, scales, scaleType, place, rows);
    if (offsets)
      convertFloats(DataType::F32, groupOffsets, scaleType, place + layout.offsetsAt, rows);
  }
  for (int64_t row = 0; subColumns > 0 && row < rows; ++row) {
    const RunScale *run = codes.runsAt(firstRow + row, 0);
    for (int64_t place = row; place < codes.columns / subColumns * kStripRows;
         place += kStripRows, run += subColumns / kRunCodes) {
      strip[layout.subScalesAt + place] = static_cast<std::byte>(run->subScale);
      if (offsets)
        strip[layout.subOffsetsAt + place] = static_cast<std::byte>(run->subOffset);
    }
  }
}

} // namespace

void copyCodes(const Codes &from, const Rectangle &part, Codes &to, int64_t row, int64_t column,
               int64_t rowStep) {
  for (int64_t index = 0; index < part.rows; ++index) {
    const int64_t source = part.firstRow + index, target = row + index * rowStep;
    std::copy_n(from.codesAt(source, part.firstColumn), part.columns, to.codesAt(target, column));
    std::copy_n(from.runsAt(source, part.firstColumn), part.columns / kRunCodes,
                to.runsAt(target, column));
  }
}

void dequantizeRow(const Encoding &encoding, const Codes &codes, int64_t row, float *values) {
  static const Levels kE4M3 = floatLevels(4, 3), kE2M1 = floatLevels(2, 1);
  const Levels &levels = encoding.element == DataType::F8 ? kE4M3 : kE2M1;
  const int center = encoding.center();
  for (int64_t first = 0; first < codes.columns; first += kRunCodes, values += kRunCodes) {
    const RunScale &run = *codes.runsAt(row, first);
    const float scale = run.scale * static_cast<float>(run.subScale),
                offset = run.offset * static_cast<float>(run.subOffset);
    const uint8_t *code = codes.codesAt(row, first);
    if (encoding.isInteger())
      for (int64_t index = 0; index < kRunCodes; ++index)
        values[index] = scale * static_cast<float>(code[index] - center) + offset;
    else
      for (int64_t index = 0; index < kRunCodes; ++index)
        values[index] = scale * levels[code[index]];
  }
}

void packStrip(const Encoding &encoding, const Codes &codes, int64_t firstRow, std::byte *strip) {
  const StripLayout layout(encoding, codes.columns);
  const int64_t rows = std::min(kStripRows, codes.rows - firstRow), bits = bitsOf(encoding.element);
  std::memset(strip, 0, rows < kStripRows ? layout.bytes : layout.codesAt);
  packScales(encoding, codes, firstRow, rows, strip);
  std::byte *block = strip + layout.codesAt;
  for (int64_t column = 0; column < codes.columns;
       column += kBlockCodes, block += layout.blockBytes)
    for (int64_t row = 0; row < rows; ++row) {
      std::array<uint32_t, 8> quads;
      std::memcpy(quads.data(), codes.codesAt(firstRow + row, column), kBlockCodes);
      const std::array<uint32_t, 8> planes = planesOf(bits, quads);
      for (int64_t plane = 0; plane < bits; ++plane)
        std::memcpy(block + plane * StripLayout::kPlaneBytes + 4 * row, &planes[plane], 4);
    }
}

} // namespace llmc
