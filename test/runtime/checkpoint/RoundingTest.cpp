#include "runtime/checkpoint/codes/Rounding.h"
#include "runtime/checkpoint/codes/ScaleCache.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

#include <cmath>
#include <fstream>
#include <random>

namespace llmc::test {
namespace {

namespace fs = std::filesystem;

Encoding searched(DataType element, int32_t columns) {
  return {element, {columns, kBlockCodes, DataType::BF16, /*offsets=*/true}};
}

std::vector<float> normalValues(int64_t count, float deviation, unsigned seed = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return normal(random); });
  return values;
}

std::vector<float> rounded(const Encoding &encoding, const std::vector<float> &values) {
  Codes codes;
  codes.resize(1, std::ssize(values));
  for (int64_t first = 0; first < codes.columns; first += encoding.grouping.columns)
    roundToScales(encoding, searchScales(encoding, &values[first], /*isQuick=*/false),
                  &values[first], codes.codesAt(0, first), codes.runsAt(0, first));
  std::vector<float> result(values.size());
  dequantizeRow(encoding, codes, 0, result.data());
  return result;
}

/// What equal steps from each run's least value to its greatest leave.
double squaredErrorOfSpanning(const std::vector<float> &values, int64_t bits) {
  double sum = 0;
  for (size_t first = 0; first < values.size(); first += kBlockCodes) {
    const std::span run(&values[first], kBlockCodes);
    const auto [least, most] = std::ranges::minmax(run);
    for (const double value : run)
      sum += std::pow(std::remainder(value - least, (double{most} - least) / ((1 << bits) - 1)), 2);
  }
  return sum;
}

TEST(ScaleSearch, BeatsSpanningEachRunAtAnyMagnitude) {
  for (const DataType element : {DataType::I4, DataType::I5, DataType::I6})
    for (const int32_t columns : {32, 96, 256})
      for (const float deviation : {1e-20F, 0.02F, 1e25F}) {
        const std::vector<float> values = normalValues(64 * columns, deviation);
        const std::vector<float> got = rounded(searched(element, columns), values);
        double error = 0;
        for (size_t index = 0; index < values.size(); ++index)
          error += std::pow(double{got[index]} - values[index], 2);
        EXPECT_LT(error, squaredErrorOfSpanning(values, bitsOf(element)))
            << nameOf(element) << " " << columns << " " << deviation;
      }
}

TEST(ScaleSearch, KeepsZerosAndConstantsAndDamage) {
  const Encoding encoding = searched(DataType::I4, 64);
  EXPECT_THAT(rounded(encoding, std::vector(64, 0.0F)), testing::Each(0));
  EXPECT_THAT(rounded(encoding, std::vector(64, -3.0F)),
              testing::Each(testing::FloatNear(-3, 3.0 / 254)));
  for (const float damage : {NAN, INFINITY}) {
    std::vector<float> values = normalValues(64, 1);
    values[40] = damage;
    EXPECT_TRUE(std::isnan(rounded(encoding, values)[40]));
  }
}

class ScaleCacheTest : public testing::Test, TensorFile {
protected:
  void SetUp() override { setenv("LLMC_CACHE", folder_.path().c_str(), 1); }
  void TearDown() override { unsetenv("LLMC_CACHE"); }

  /// Checks what the cache gives against a search, and returns whether it had to write.
  bool searches(const std::vector<float> &values) {
    const Encoding encoding = searched(DataType::I4, 64);
    ScaleCache cache({.name = "w", .file = this}, encoding);
    const fs::file_time_type longAgo = fs::file_time_type::clock::now() - std::chrono::hours(1);
    fs::last_write_time(file(), longAgo);
    std::vector<GroupScales> scales(values.size() / 64);
    cache.find(3, values.data(), scales);
    for (size_t group = 0; group < scales.size(); ++group)
      EXPECT_EQ(scales[group], searchScales(encoding, &values[64 * group], /*isQuick=*/false));
    return fs::last_write_time(file()) > longAgo + std::chrono::minutes(1);
  }
  fs::path file() const { return *fs::directory_iterator(folder_.path() / "scales"); }

  TemporaryFolder folder_;
};

TEST_F(ScaleCacheTest, SearchesAgainOnlyForOtherValuesOrADamagedRecord) {
  std::vector<float> values = normalValues(640, 1);
  EXPECT_TRUE(searches(values));
  EXPECT_FALSE(searches(values));
  values[100] = 9;
  EXPECT_TRUE(searches(values));
  std::fstream(file()).seekp(100).write("damage", 6);
  EXPECT_TRUE(searches(values));
  EXPECT_FALSE(searches(values));
}

} // namespace
} // namespace llmc::test
