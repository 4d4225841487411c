#include "runtime/checkpoint/schemes/Slab.h"

#include "runtime/checkpoint/Convert.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace llmc {
namespace {

using Layout = PackedTensors::Layout;
constexpr int64_t kWordBytes = 4, kWordBits = 32;
constexpr uint32_t kEveryNibble = 0x11111111, kEveryByte = 0x01010101;

/// A byte for each nibble.
uint64_t spread(uint64_t word) {
  word = (word | word << 16) & 0x0000ffff0000ffff;
  word = (word | word << 8) & 0x00ff00ff00ff00ff;
  return (word | word << 4) & 0x0f0f0f0f0f0f0f0f;
}

int64_t awqShift(int64_t output) { return output % 8 / 2 * 4 + output % 2 * 16; }

Status refuse(const StoredTensor &tensor, std::string_view cause) {
  return fail("{}: {} {}", tensor.file->path().string(), tensor.name, cause);
}

} // namespace

Status Slab::load(const PackedTensors &tensors, int64_t matrix, int64_t firstRow, int64_t count) {
  const int64_t groups = tensors.groups();
  firstRow_ = firstRow;
  firstBlock_ = firstRow / tensors.packing.blockRows;
  blockStep_ = tensors.isInputMajor() ? 1 : groups;
  groupStep_ = tensors.isInputMajor() ? tensors.rows : 1;

  const int64_t matrixBytes = tensors.codes.bytes / tensors.matrices;
  const int64_t rowBytes = matrixBytes / tensors.rows;
  const int64_t bytes = count == tensors.rows ? matrixBytes : count * rowBytes;
  words_.assign(ceilDiv(bytes, kWordBytes), 0);
  LLMC_TRY(tensors.codes.read(matrix * matrixBytes + firstRow * rowBytes, bytes, words_.data()));
  if (tensors.layout == Layout::Bytes)
    LLMC_TRY(levelBytes(tensors));

  const int64_t blocks = ceilDiv(firstRow + count, tensors.packing.blockRows) - firstBlock_;
  scales_.resize(blocks * groups);
  LLMC_TRY(loadScales(tensors.scales, (matrix * tensors.blocks() + firstBlock_) * groups));
  return tensors.zeros ? loadZeros(tensors, blocks) : Status();
}

/// Adds the center to signed integers, and refuses bytes that are no codes.
Status Slab::levelBytes(const PackedTensors &tensors) {
  constexpr uint32_t kSigns = 0x80 * kEveryByte;
  uint32_t bad = 0;
  if (tensors.packing.element == DataType::F8) {
    for (const uint32_t word : words_)
      bad |= ((word & ~kSigns) + kEveryByte) & kSigns;
    return bad == 0 ? Status() : refuse(tensors.codes, "holds a NaN");
  }
  const uint32_t centers = kEveryByte << (tensors.bits() - 1);
  for (uint32_t &word : words_) {
    // No carry crosses into the next byte.
    word = ((word & ~kSigns) + (centers & ~kSigns)) ^ ((word ^ centers) & kSigns);
    bad |= word & 0xf0 * kEveryByte;
  }
  return tensors.bits() == 8 || bad == 0 ? Status()
                                         : refuse(tensors.codes, "holds more than 4 bits a value");
}

Status Slab::loadScales(const StoredTensor &tensor, int64_t first) {
  const int64_t size = tensor.type ? byteSize(*tensor.type) : 1, count = std::ssize(scales_);
  std::vector<uint8_t> stored(count * size);
  LLMC_TRY(tensor.read(first * size, count * size, stored.data()));
  if (tensor.type)
    convertFloats(*tensor.type, stored.data(), DataType::F32, scales_.data(), count);
  else // Each is the exponent of an f32, and 0 stands for half of what 1 does.
    std::ranges::transform(stored, scales_.begin(), [](uint32_t exponent) {
      return std::bit_cast<float>(std::max(exponent << 23, 1U << 22));
    });
  return {};
}

Status Slab::loadZeros(const PackedTensors &tensors, int64_t blocks) {
  const StoredTensor &tensor = *tensors.zeros;
  const int64_t groups = tensors.groups(), bits = tensors.bits(), perWord = kWordBits / bits;
  const int center = 1 << (bits - 1);
  zeros_.resize(scales_.size());
  if (tensor.typeName == "I8") {
    LLMC_TRY(tensor.read(firstBlock_ * groups, std::ssize(zeros_), zeros_.data()));
    for (uint8_t &zero : zeros_)
      zero += center;
    if (std::ranges::max(zeros_) >= 2 * center)
      return refuse(tensor, "holds more than 4 bits a value");
  } else {
    const int64_t first = firstBlock_ / perWord,
                  count = ceilDiv(firstBlock_ + blocks, perWord) - first;
    std::vector<uint32_t> words(count * groups);
    LLMC_TRY(tensor.read(first * groups * kWordBytes, count * groups * kWordBytes, words.data()));
    // GPTQModel subtracts from whole words, so a zero point of 0 has borrowed from its neighbour.
    if (tensors.zerosAreLessOne)
      for (uint32_t &word : words)
        word += bits == 4 ? kEveryNibble : kEveryByte;
    for (int64_t row = firstBlock_; row < firstBlock_ + blocks; ++row) {
      const int64_t shift = tensors.layout == Layout::Awq ? awqShift(row) : row % perWord * bits;
      const int64_t line = row / perWord - first;
      for (int64_t group = 0; group < groups; ++group) {
        const int64_t place = tensors.isInputMajor() ? group * count + line : line * groups + group;
        zeros_[placeOf(row, group)] = (words[place] >> shift) & (2 * center - 1);
      }
    }
  }
  if (tensors.packing.isSymmetric && std::ranges::count(zeros_, center) != std::ssize(zeros_))
    return refuse(tensor, "has zero points off the center, though config.json says that the scheme "
                          "is symmetric; correct that, and compile again");
  return {};
}

void Slab::unpack(const PackedTensors &tensors, const Rectangle &part, uint8_t *levels,
                  int64_t stride) const {
  const int64_t count = std::min(part.columns, tensors.columns - part.firstColumn);
  const int64_t top = part.firstRow - firstRow_;
  for (int64_t row = 0; row < part.rows; ++row)
    std::fill_n(levels + row * stride + count, part.columns - count, 0);

  if (tensors.layout == Layout::Bytes) {
    const auto *bytes = reinterpret_cast<const uint8_t *>(words_.data()) + part.firstColumn;
    for (int64_t row = 0; row < part.rows; ++row)
      std::memcpy(levels + row * stride, bytes + (top + row) * tensors.columns, count);
    return;
  }
  if (tensors.layout == Layout::Awq) {
    const int64_t width = tensors.rows / 8;
    for (int64_t column = 0; column < count; column += kBlockCodes) {
      uint32_t line[kBlockCodes] = {};
      const int64_t inputs = std::min(kBlockCodes, count - column);
      for (int64_t row = top; row < top + part.rows; ++row) {
        for (int64_t input = 0; (row == top || row % 8 == 0) && input < inputs; ++input)
          line[input] = words_[(part.firstColumn + column + input) * width + row / 8];
        const int64_t shift = awqShift(row);
        uint8_t block[kBlockCodes];
        for (int64_t input = 0; input < kBlockCodes; ++input)
          block[input] = (line[input] >> shift) & 15;
        std::memcpy(levels + (row - top) * stride + column, block, kBlockCodes);
      }
    }
    return;
  }
  const int64_t perWord = kWordBits / tensors.bits(), words = ceilDiv(count, perWord);
  const bool isGptq = tensors.layout == Layout::Gptq;
  const int64_t rowStep = isGptq ? 1 : ceilDiv(tensors.columns, perWord);
  const int64_t wordStep = isGptq ? tensors.rows : 1;
  // GPTQ's words of a row lie far apart, so a few at a time stay in the cache for the next rows.
  const int64_t wordsAtOnce = isGptq ? 8 : words;
  for (int64_t first = 0; first < words; first += wordsAtOnce)
    for (int64_t row = 0; row < part.rows; ++row) {
      const uint32_t *source =
          &words_[(top + row) * rowStep + part.firstColumn / perWord * wordStep];
      uint8_t *destination = levels + row * stride;
      for (int64_t word = first, end = std::min(first + wordsAtOnce, words); word < end; ++word)
        if (perWord == 8) {
          const uint64_t eight = spread(source[word * wordStep]);
          std::memcpy(destination + word * 8, &eight, 8);
        } else {
          std::memcpy(destination + word * 4, &source[word * wordStep], 4);
        }
    }
}

} // namespace llmc
