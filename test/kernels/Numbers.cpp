#include "test/kernels/Numbers.h"

#include "kernels/abi/Encoding.h"

#include <bit>
#include <cmath>

namespace llmc::test {

std::string encode(const Numbers &numbers, DataType type) {
  std::string bytes(numbers.size() * byteSize(type), '\0');
  char *next = bytes.data();
  for (const double number : numbers) {
    auto bits = std::bit_cast<uint32_t>(static_cast<float>(number));
    if (type == DataType::BF16)
      bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    else if (type == DataType::F16)
      bits = std::bit_cast<uint16_t>(static_cast<_Float16>(number));
    std::memcpy(next, &bits, byteSize(type));
    next += byteSize(type);
  }
  return bytes;
}

Numbers decode(const std::string &bytes, DataType type) {
  Numbers numbers(bytes.size() / byteSize(type));
  const char *next = bytes.data();
  for (double &number : numbers) {
    uint32_t bits = 0;
    std::memcpy(&bits, next, byteSize(type));
    next += byteSize(type);
    if (type == DataType::F16)
      number = static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(bits)));
    else
      number = std::bit_cast<float>(type == DataType::BF16 ? bits << 16 : bits);
  }
  return numbers;
}

Numbers randomNumbers(std::mt19937 &random, int64_t count, DataType type, double deviation,
                      double mean) {
  std::normal_distribution<double> normal(mean, deviation);
  Numbers numbers(count);
  for (double &number : numbers)
    number = normal(random);
  return decode(encode(numbers, type), type);
}

QuantizedMatrix randomQuantized(std::mt19937 &random, int64_t rows, int64_t columns, DataType type,
                                int64_t spoiledRows) {
  const bool integer = type == DataType::I8;
  QuantizedMatrix matrix{.bytes = std::string(scalesOffset(rows, columns), '\xff')};
  Numbers scales = randomNumbers(random, rows, DataType::F32, 0x1p-9, 0x1p-6);
  std::fill(scales.end() - spoiledRows, scales.end(), NAN);
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int code = static_cast<int>(random() % (integer ? 128 : 127));
    const bool negative = random() % 2 == 1;
    const int exponent = code / 8, fraction = code % 8;
    const double size = integer        ? code
                        : exponent > 0 ? std::ldexp(1 + fraction / 8.0, exponent - 7)
                                       : std::ldexp(fraction / 8.0, -6);
    matrix.bytes[at] = static_cast<char>(!negative ? code : integer ? -code : code + 128);
    matrix.values.push_back((negative ? -size : size) * scales[at / columns]);
  }
  matrix.bytes += encode(scales, DataType::F32);
  matrix.bytes.resize(matrixBytes({type}, rows, columns), '\xff');
  return matrix;
}

double roundingError(DataType type) {
  return type == DataType::BF16 ? 0x1p-8 : type == DataType::F16 ? 0x1p-11 : 0x1p-24;
}

double summationError(int64_t terms) {
  return (2 * std::sqrt(terms) + 8) * roundingError(DataType::F32);
}

testing::AssertionResult allWithin(const Numbers &actual, const std::vector<Expected> &expected,
                                   int64_t columns) {
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << actual.size() << " numbers, not " << expected.size();
  int64_t misses = 0, first = 0;
  for (size_t at = 0; at < actual.size(); ++at)
    if (!(std::abs(actual[at] - expected[at].value) <= expected[at].tolerance) && misses++ == 0)
      first = static_cast<int64_t>(at);
  if (misses == 0)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << misses << " of " << actual.size() << " are wrong; row " << first / columns
         << ", column " << first % columns << " is " << actual[first] << ", not "
         << expected[first].value << " +- " << expected[first].tolerance;
}

} // namespace llmc::test
