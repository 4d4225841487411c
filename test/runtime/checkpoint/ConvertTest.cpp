// Expected values come from the definitions of the formats, computed in double.
#include "runtime/checkpoint/Convert.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

namespace llmc {
namespace {

struct Format {
  DataType type;
  int fractionBits, bias;

  uint16_t infinity() const { return 0x7fff >> fractionBits << fractionBits; }
  /// Of a code without its sign. That of infinity gives the power of two which overflows.
  double value(int code) const {
    const int exponent = code >> fractionBits, fraction = code % (1 << fractionBits);
    return std::ldexp(exponent == 0 ? fraction : fraction + (1 << fractionBits),
                      std::max(exponent, 1) - bias - fractionBits);
  }
};
constexpr Format kFormats[] = {{DataType::F16, 10, 15}, {DataType::BF16, 7, 127}};

template <typename To, typename From>
std::vector<To> converted(DataType from, const std::vector<From> &values, DataType to) {
  std::vector<To> result(values.size());
  convertFloats(from, values.data(), to, result.data(), std::ssize(values));
  return result;
}

std::vector<uint16_t> everyCode() {
  std::vector<uint16_t> codes(1 << 16);
  for (size_t code = 0; code < codes.size(); ++code)
    codes[code] = code;
  return codes;
}

TEST(Convert, WidensEveryValueExactly) {
  for (const Format &format : kFormats) {
    const auto wide = converted<float>(format.type, everyCode(), DataType::F32);
    for (int code = 0; code < 1 << 16; ++code) {
      const int magnitude = code & 0x7fff;
      ASSERT_EQ(std::signbit(wide[code]), code >= 0x8000);
      if (magnitude > format.infinity())
        ASSERT_TRUE(std::isnan(wide[code]));
      else
        ASSERT_EQ(std::abs(wide[code]),
                  magnitude == format.infinity() ? INFINITY : format.value(magnitude));
    }
  }
}

TEST(Convert, ReportsJustTheFiniteValuesThatBecomeInfinite) {
  for (const Format &format : kFormats) {
    const auto overflowOf = [&](float value) {
      std::vector<float> values(37, 1);
      values[20] = value;
      std::vector<uint16_t> result(values.size());
      return convertFloats(DataType::F32, values.data(), format.type, result.data(), 37);
    };
    const int infinity = format.infinity();
    const auto halfway = float((format.value(infinity - 1) + format.value(infinity)) / 2);
    for (const float value : {halfway, -halfway, std::numeric_limits<float>::max()})
      EXPECT_EQ(overflowOf(value), value);
    for (const float value : {std::nextafter(halfway, 0.0F), 0.0F, INFINITY, -INFINITY, NAN})
      EXPECT_EQ(overflowOf(value), std::nullopt) << value;
  }
}

TEST(Convert, NarrowsToNearestWithTiesToEvenAtEveryBoundary) {
  for (const Format &format : kFormats) {
    std::vector<float> values;
    std::vector<uint16_t> expected;
    const auto expect = [&](float value, int code) {
      values.insert(values.end(), {value, -value});
      expected.insert(expected.end(), {uint16_t(code), uint16_t(code | 0x8000)});
    };
    for (int code = 0; code < format.infinity(); ++code) {
      const auto tie = static_cast<float>((format.value(code) + format.value(code + 1)) / 2);
      expect(static_cast<float>(format.value(code)), code);
      expect(std::nextafter(tie, 0.0F), code);
      expect(tie, code + code % 2);
      expect(std::nextafter(tie, INFINITY), code + 1);
    }
    expect(std::numeric_limits<float>::max(), format.infinity());
    expect(INFINITY, format.infinity());
    EXPECT_TRUE(converted<uint16_t>(DataType::F32, values, format.type) == expected);
  }
}

TEST(Convert, KeepsNansWhateverTheirPayload) {
  const std::vector<uint32_t> nans = {0x7f800001, 0x7fc00000, 0x7fffffff, 0xffffffff};
  for (const Format &format : kFormats)
    for (const uint16_t code : converted<uint16_t>(DataType::F32, nans, format.type))
      EXPECT_GT(code & 0x7fff, format.infinity());
}

TEST(Convert, GoesBetweenHalfTypesAsThroughF32) {
  for (const auto &[from, to] :
       {std::pair(DataType::F16, DataType::BF16), std::pair(DataType::BF16, DataType::F16)}) {
    const auto wide = converted<float>(from, everyCode(), DataType::F32);
    EXPECT_TRUE(converted<uint16_t>(from, everyCode(), to) ==
                converted<uint16_t>(DataType::F32, wide, to));
  }
}

} // namespace
} // namespace llmc
