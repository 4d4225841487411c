#include "runtime/checkpoint/gguf/GgufTypes.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace llmc {
namespace {

constexpr int kSuperBlock = 256;

float halfAt(const uint8_t *bytes) {
  const uint32_t bits = bytes[0] | bytes[1] << 8, exponent = bits >> 10 & 31,
                 fraction = bits & 1023;
  const uint32_t wideExponent = exponent == 31 ? 255 : exponent + 112;
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                   : std::bit_cast<float>(wideExponent << 23 | fraction << 13);
  return bits >> 15 ? -size : size;
}

/// Byte j has code j in its low half, and code j + `count` in its high one.
void splitNibbles(const uint8_t *__restrict bytes, int count, uint8_t *__restrict codes) {
  for (int index = 0; index < count; ++index) {
    codes[index] = bytes[index] & 15;
    codes[count + index] = bytes[index] >> 4;
  }
}

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, an offset, a word of fifth bits and the nibbles.
template <bool kHasOffset, bool kHasFifthBits>
void unpackSmall(const uint8_t *block, uint8_t *codes, RunScale *runs) {
  runs[0] = runs[1] = {halfAt(block), kHasOffset ? halfAt(block + 2) : 0};
  block += kHasOffset ? 4 : 2;
  splitNibbles(block + (kHasFifthBits ? 4 : 0), 16, codes);
  if constexpr (kHasFifthBits)
    for (int quad = 0; quad < 8; ++quad) {
      const uint32_t bits = block[quad / 2] >> (quad % 2 * 4) & 15;
      uint32_t word = 0;
      std::memcpy(&word, codes + 4 * quad, 4);
      word |= (bits * 0x00204081 & 0x01010101) << 4; // The product puts bit i into byte i.
      std::memcpy(codes + 4 * quad, &word, 4);
    }
}

void unpackQ8(const uint8_t *__restrict block, uint8_t *__restrict codes, RunScale *runs) {
  runs[0] = runs[1] = {halfAt(block)};
  for (int index = 0; index < kBlockCodes; ++index)
    codes[index] = block[2 + index] ^ 0x80;
}

void unpackMxfp4(const uint8_t *block, uint8_t *codes, RunScale *runs) {
  runs[0] = runs[1] = {block[0] == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{block[0]} << 23)};
  splitNibbles(block + 1, 16, codes);
}

/// Q4_K and Q5_K: two scales, eight pairs of 6-bit multipliers, the fifth bits and the nibbles.
template <bool kHasFifthBits>
void unpackK(const uint8_t *__restrict block, uint8_t *__restrict codes, RunScale *runs) {
  const float scale = halfAt(block), offset = -halfAt(block + 2);
  const uint8_t *packed = block + 4, *fifthBits = block + 16;
  const auto run = [&](int subScale, int subOffset) {
    return RunScale{scale, offset, static_cast<int8_t>(subScale), static_cast<int8_t>(subOffset)};
  };
  for (int sub = 0; sub < 4; ++sub) {
    const int first = packed[sub], second = packed[4 + sub], low = packed[8 + sub];
    runs[2 * sub] = runs[2 * sub + 1] = run(first & 63, second & 63);
    runs[2 * sub + 8] = runs[2 * sub + 9] =
        run((low & 15) | (first >> 6) << 4, (low >> 4) | (second >> 6) << 4);
    splitNibbles(block + (kHasFifthBits ? 48 : 16) + 32 * sub, 32, codes + 64 * sub);
  }
  if constexpr (kHasFifthBits)
    for (int sub = 0; sub < 8; ++sub)
      for (int index = 0; index < 32; ++index)
        codes[32 * sub + index] |= (fifthBits[index] >> sub & 1) << 4;
}

void unpackQ6K(const uint8_t *__restrict block, uint8_t *__restrict codes, RunScale *runs) {
  const float scale = halfAt(block + 208);
  for (int run = 0; run < kSuperBlock / kRunCodes; ++run)
    runs[run] = {scale, 0, static_cast<int8_t>(block[192 + run])};
  for (int half = 0; half < 2; ++half, codes += 128) {
    splitNibbles(block + 64 * half, 64, codes);
    const uint8_t *pairs = block + 128 + 32 * half;
    for (int quarter = 0; quarter < 4; ++quarter)
      for (int index = 0; index < 32; ++index)
        codes[32 * quarter + index] |= (pairs[index] >> 2 * quarter & 3) << 4;
  }
}

using enum DataType;
constexpr GgufType kTypes[] = {
    {0, "F32", {F32}, 4},
    {1, "F16", {F16}, 2},
    {30, "BF16", {BF16}, 2},
    {8, "Q8_0", {I8, {32, 0, F16}}, 34, unpackQ8},
    {2, "Q4_0", {I4, {32, 0, F16}}, 18, unpackSmall<false, false>},
    {3, "Q4_1", {I4, {32, 0, F16, true}}, 20, unpackSmall<true, false>},
    {6, "Q5_0", {I5, {32, 0, F16}}, 22, unpackSmall<false, true>},
    {7, "Q5_1", {I5, {32, 0, F16, true}}, 24, unpackSmall<true, true>},
    {12, "Q4_K", {I4, {kSuperBlock, 32, F16, true}}, 144, unpackK<false>},
    {13, "Q5_K", {I5, {kSuperBlock, 32, F16, true}}, 176, unpackK<true>},
    {14, "Q6_K", {I6, {kSuperBlock, 16, F16}}, 210, unpackQ6K},
    {39, "MXFP4", {F4, {32, 0, BF16}}, 17, unpackMxfp4}};

constexpr std::pair<uint32_t, std::string_view> kOtherTypes[] = {
    {9, "Q8_1"},    {10, "Q2_K"},    {11, "Q3_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"},
    {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"},
    {22, "IQ2_S"},  {23, "IQ4_XS"},  {24, "I8"},    {25, "I16"},    {26, "I32"},
    {27, "I64"},    {28, "F64"},     {29, "IQ1_M"}, {34, "TQ1_0"},  {35, "TQ2_0"},
    {40, "NVFP4"},  {41, "Q1_0"},    {42, "Q2_0"},  {43, "F8_E4M3"}};

class BlockMatrix final : public CodedMatrix {
public:
  BlockMatrix(const GgufType &type, const TensorFile &file, int64_t offset)
      : type_(type), file_(file), offset_(offset) {}

  Status read(const Rectangle &part, Codes &codes) const override {
    codes.resize(part.rows, part.columns);
    const int64_t step = part.columns == columns ? part.rows : 1;
    for (int64_t row = 0; row < part.rows; row += step)
      if (const Status status =
              readRange((part.firstRow + row) * columns + part.firstColumn, step * part.columns,
                        codes.codesAt(row, 0), codes.runsAt(row, 0));
          !status.ok())
        return status.within(file_.path().string());
    return {};
  }

private:
  /// `count` codes from `first` on, which may begin and end inside a block.
  Status readRange(int64_t first, int64_t count, uint8_t *codes, RunScale *runs) const {
    uint8_t bytes[32 << 10], wholeCodes[kSuperBlock];
    RunScale wholeRuns[kSuperBlock / kRunCodes];
    const int64_t size = type_.blockValues(), end = first + count;
    while (first < end) {
      const int64_t blocks =
          std::min(ceilDiv(end, size) - first / size, std::ssize(bytes) / type_.blockBytes);
      LLMC_TRY(
          file_.read(offset_ + first / size * type_.blockBytes, blocks * type_.blockBytes, bytes));
      for (int64_t index = 0, skipped = first % size; index < blocks; ++index, skipped = 0) {
        const uint8_t *block = bytes + index * type_.blockBytes;
        const int64_t taken = std::min(size - skipped, end - first);
        if (taken == size) {
          type_.unpack(block, codes, runs);
        } else {
          type_.unpack(block, wholeCodes, wholeRuns);
          std::copy_n(wholeCodes + skipped, taken, codes);
          std::copy_n(wholeRuns + skipped / kRunCodes, taken / kRunCodes, runs);
        }
        first += taken;
        codes += taken;
        runs += taken / kRunCodes;
      }
    }
    return {};
  }

  const GgufType &type_;
  const TensorFile &file_;
  int64_t offset_;
};

} // namespace

Result<const GgufType *> findGgufType(uint32_t id) {
  if (const auto *type = std::ranges::find(kTypes, id, &GgufType::id); type != std::end(kTypes))
    return type;
  std::string name = fmt::format("number {}", id), known;
  for (const auto &[otherId, otherName] : kOtherTypes)
    if (otherId == id)
      name = otherName;
  for (const GgufType &type : kTypes)
    known += fmt::format("{}{}", known.empty() ? "" : ", ", type.name);
  return fail("its type, {}, is not supported; the types are {}", name, known);
}

std::shared_ptr<const CodedMatrix> makeBlockMatrix(const GgufType &type, const TensorFile &file,
                                                   int64_t offset, int64_t rows, int64_t columns) {
  auto matrix = std::make_shared<BlockMatrix>(type, file, offset);
  matrix->encoding = type.encoding;
  matrix->rows = rows;
  matrix->columns = columns;
  return matrix;
}

} // namespace llmc
