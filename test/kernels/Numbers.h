// Test data in each storage type, and the errors that arithmetic on it may make.
#pragma once

#include "kernels/abi/DataType.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace llmc::test {

using Numbers = std::vector<double>;

inline constexpr DataType kFloatTypes[] = {DataType::F32, DataType::BF16, DataType::F16};

/// Rounds to nearest.
std::string encode(const Numbers &numbers, DataType type);
Numbers decode(const std::string &bytes, DataType type);

/// Normally distributed, then rounded so that `type` holds them exactly.
Numbers randomNumbers(std::mt19937 &random, int64_t count, DataType type, double deviation = 1,
                      double mean = 0);

struct QuantizedMatrix {
  Numbers values; ///< With their scales.
  std::string bytes;
};
/// Draws from all the finite numbers of an 8-bit type, with another scale in each row. The last
/// `spoiledRows` have NaN for a scale.
QuantizedMatrix randomQuantized(std::mt19937 &random, int64_t rows, int64_t columns, DataType type,
                                int64_t spoiledRows = 0);

/// The largest relative error of one rounding.
double roundingError(DataType type);

/// The error of an f32 sum of products, relative to the sum of their magnitudes. Rounding errors
/// add up like a random walk, and the constant covers the few steps around the sum.
double summationError(int64_t terms);

struct Expected {
  double value = 0, tolerance = 0;
};

/// The slope of `function()` in `variable`, by central differences.
template <typename Function>
double slopeIn(double &variable, const Function &function) {
  constexpr double kStep = 0x1p-17;
  const double start = variable;
  variable = start + kStep;
  const double above = function();
  variable = start - kStep;
  const double below = function();
  variable = start;
  return (above - below) / (2 * kStep);
}
/// How far slopeIn() may be off for a smooth function of moderate size.
inline constexpr double kSlopeError = 1e-7;

/// Names the first element that is out of tolerance by its row and column.
testing::AssertionResult allWithin(const Numbers &actual, const std::vector<Expected> &expected,
                                   int64_t columns);

} // namespace llmc::test
