#include "runtime/checkpoint/Quantize.h"
#include "runtime/checkpoint/LoadWeights.h"
#include "test/support/Expect.h"
#include "test/support/RecordingDevice.h"
#include "test/support/SampleArtifact.h"

#include <cmath>
#include <cstring>

namespace llmc::test {
namespace {

using enum DataType;
using testing::Each;
using testing::ElementsAre;

/// By the definition of the OCP's E4M3.
float valueOfE4M3(int code) {
  const int exponent = code >> 3 & 15, fraction = code & 7;
  const float size =
      exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
  return code < 128 ? size : -size;
}

std::vector<uint8_t> codesOf(const std::vector<float> &values, float largest, DataType type) {
  std::vector<uint8_t> codes(values.size());
  quantizeRow(values.data(), std::ssize(values), largest, type, codes.data());
  return codes;
}

TEST(QuantizeRow, Int8RoundsTiesToEven) {
  EXPECT_THAT(codesOf({254, -254, 1, 3, 5, -3, 2.9F, 0}, 254, I8),
              ElementsAre(127, 256 - 127, 0, 2, 2, 256 - 2, 1, 0));
}

TEST(QuantizeRow, Fp8RoundsToEveryNumberAndTiesToEven) {
  for (const int sign : {0, 128})
    for (int code = sign; code < sign + 126; ++code) {
      const float low = valueOfE4M3(code), high = valueOfE4M3(code + 1), tie = (low + high) / 2;
      EXPECT_THAT(
          codesOf({low, std::nextafter(tie, low), tie, std::nextafter(tie, high), high}, 448, F8),
          ElementsAre(code, code, code + code % 2, code + 1, code + 1));
    }
}

/// Its elements are a function of their place.
class FormulaSource final : public WeightSource {
public:
  explicit FormulaSource(std::function<float(int64_t, int64_t)> formula) : at(std::move(formula)) {}

  Status fill(const Tile &tile, TileScratch & /*scratch*/) const override {
    for (int64_t row = 0; row < tile.rows; ++row)
      for (int64_t column = 0; column < tile.columns; ++column) {
        const float value = at(tile.firstRow + row, tile.firstColumn + column);
        std::memcpy(tile.destination + row * tile.destinationStride + 4 * column, &value, 4);
      }
    return {};
  }

  std::function<float(int64_t, int64_t)> at;
};

const FormulaSource kWaves([](int64_t row, int64_t column) {
  return static_cast<float>(std::sin(1 + row * 131 + column * 7) * (1 + row % 5));
});

std::string load(const Weight &weight, const WeightSource &source,
                 const TransferOptions &options = {}, bool inPlace = false) {
  RecordingDevice device;
  device.hostPointers = inPlace;
  constexpr int64_t kGuard = 64;
  std::string bytes(weight.bytes() + 2 * kGuard, '?');
  const auto address = reinterpret_cast<DeviceAddress>(&bytes[kGuard]);
  EXPECT_OK(loadWeights(std::vector{weight}, std::vector{address}, source, device, options));
  EXPECT_THAT(bytes.substr(0, kGuard) + bytes.substr(bytes.size() - kGuard), Each('?'));
  return bytes.substr(kGuard, weight.bytes());
}

float floatAt(const std::string &bytes, int64_t offset) {
  float value = 0;
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

float scaleOf(const std::string &bytes, const Weight &weight, int64_t row) {
  return floatAt(bytes, scalesOffset(weight.rows, weight.columns) + 4 * row);
}

float elementOf(const std::string &bytes, const Weight &weight, int64_t row, int64_t column) {
  return static_cast<int8_t>(bytes[row * weight.columns + column]) * scaleOf(bytes, weight, row);
}

TEST(QuantizedLoading, IsWithinHalfAStepHoweverItIsStreamed) {
  const Weight weight = wholeWeight("w", {301, 501}, I8);
  const std::string bytes = load(weight, kWaves, {.threads = 3}, /*inPlace=*/true);
  for (int64_t row = 0; row < weight.rows; ++row) {
    ASSERT_NEAR(scaleOf(bytes, weight, row) * 127, 1 + row % 5, 0.01);
    for (int64_t column = 0; column < weight.columns; ++column)
      ASSERT_LE(std::abs(elementOf(bytes, weight, row, column) - kWaves.at(row, column)),
                0.5001 * scaleOf(bytes, weight, row));
  }
  for (const int64_t batchBytes : {1, 5000, 1 << 20})
    EXPECT_TRUE(load(weight, kWaves, {.threads = 2, .batchBytes = batchBytes}) == bytes);
}

TEST(QuantizedLoading, ShardsAreRunsOfTheWholeBuffer) {
  for (const std::vector<int64_t> &shape : {std::vector<int64_t>{37, 19}, {90, 1}, {1, 3}})
    for (const int64_t shards : {2, 3, 8}) {
      Weight weight = wholeWeight("w", shape, F8);
      const std::string whole = load(weight, kWaves);
      weight.shards = shards;
      const Mesh mesh = *Mesh::parse(fmt::format("batch={}", shards));
      std::string gathered;
      for (int64_t rank = 0; rank < shards; ++rank)
        gathered += load(weight, kWaves, {.batchBytes = 100, .place = {mesh, rank}});
      EXPECT_EQ(gathered.substr(0, whole.size()), whole);
    }
}

TEST(QuantizedLoading, AShareOfColumnsKeepsTheScaleOfTheWholeRow) {
  const Weight whole = wholeWeight("w", {9, 7}, I8);
  const std::string expected = load(whole, kWaves);
  Weight share = whole;
  share.columns = 4;
  share.pieces[0].columnShare = {.extent = 8, .cuts = {Cut()}};
  for (const int64_t rank : {0, 1}) {
    const std::string bytes = load(share, kWaves, {.place = {*Mesh::parse("model=2"), rank}});
    for (int64_t row = 0; row < share.rows; ++row)
      for (int64_t column = 4 * rank; column < 4 * rank + 4; ++column)
        EXPECT_EQ(elementOf(bytes, share, row, column % 4),
                  column < whole.columns ? elementOf(expected, whole, row, column) : 0);
  }
}

TEST(QuantizedLoading, ZerosStayZeroAndADamagedRowStaysDamaged) {
  const FormulaSource source([](int64_t row, int64_t column) {
    const float odd[] = {0, NAN, -INFINITY, 1e-44F};
    return column == 1 ? odd[row] : 0;
  });
  const Weight weight = wholeWeight("w", {4, 3}, I8);
  const std::string bytes = load(weight, source);
  for (const int64_t row : {0, 3})
    EXPECT_EQ(elementOf(bytes, weight, row, 1), 0);
  for (const int64_t row : {1, 2})
    EXPECT_TRUE(std::isnan(elementOf(bytes, weight, row, 1)));
}

TEST(QuantizedLoading, UnitsGiveSmallColumnsFinerSteps) {
  const FormulaSource source([](int64_t row, int64_t column) {
    const float sizes[] = {1, 0.1F, 0};
    return sizes[column % 3] * std::sin(static_cast<float>(row * 13 + column));
  });
  Weight matrix = wholeWeight("w", {5000, 30}, I8);
  matrix.pieces[0].reading = Reading::InUnits;
  Weight units = matrix;
  units.type = F32;
  units.rows = units.pieces[0].rowsPerGroup = 1;
  units.pieces[0].reading = Reading::Units;

  const std::string bytes = load(matrix, source), unitBytes = load(units, source);
  for (int64_t column = 0; column < matrix.columns; ++column) {
    const float unit = floatAt(unitBytes, 4 * column), wanted[] = {1, 0.1F, 1.0F / 32};
    ASSERT_NEAR(unit, wanted[column % 3], 1e-3);
    for (int64_t row = 0; row < matrix.rows; ++row)
      ASSERT_NEAR(elementOf(bytes, matrix, row, column) * unit, source.at(row, column), unit / 250);
  }
}

TEST(QuantizedLoading, AValueThatItsUnitTakesOutOfRangeIsRefused) {
  // The units are measured on a sample of the rows, which lacks the last.
  const FormulaSource source([](int64_t row, int64_t column) {
    return row == 4999 && column == 1 ? 3e38F : static_cast<float>(column == 0);
  });
  Weight weight = wholeWeight("w", {5000, 2}, I8);
  weight.pieces[0].reading = Reading::InUnits;
  RecordingDevice device;
  std::string bytes(weight.bytes(), '?');
  const auto address = reinterpret_cast<DeviceAddress>(bytes.data());
  EXPECT_FAILURE(loadWeights(std::vector{weight}, std::vector{address}, source, device, {}),
                 "w has a value that is too large to quantize");
}

TEST(QuantizedLoading, TheFormatRefusesRecipesThatMakeNoSense) {
  Artifact artifact = sampleArtifact();
  Weight &weight = artifact.weights.emplace_back(wholeWeight("w", {4, 3}, I8));
  weight.pieces[0].reading = Reading::InUnits;
  artifact.tunableProblems = {{"matmul", 7, true}};
  ASSERT_OK_AND_ASSIGN(const Artifact parsed, parseArtifact(serializeArtifact(artifact)));
  EXPECT_TRUE(parsed == artifact);

  weight.role = WeightRole::Trained;
  EXPECT_FAILURE(validateArtifact(artifact), "int8, yet not frozen");
  weight.role = WeightRole::Frozen;
  weight.type = BF16;
  EXPECT_FAILURE(validateArtifact(artifact), "read in units");
}

} // namespace
} // namespace llmc::test
