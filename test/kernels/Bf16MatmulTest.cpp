// The matmul by bf16 instructions: on a model of them, and on the processor's own if it has them.
#include "kernels/cpu/InstructionSet.h"
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Multiplication.h"
#include "runtime/device/cpu/ThreadPool.h"
#include "test/kernels/Bf16Model.h"
#include "test/kernels/MatmulReference.h"

namespace llmc::test {
namespace {

using enum DataType;

struct Way {
  const char *name;
  const cpu::Bf16Instructions *(*find)();
};

template <template <typename> class Tiles>
const cpu::Bf16Instructions *modelOf() {
  return &Tiles<Bf16Model>::kInstructions;
}

class Bf16MatmulTest : public testing::TestWithParam<Way> {
protected:
  void SetUp() override {
    const cpu::Bf16Instructions *instructions = GetParam().find();
    if (!instructions)
      GTEST_SKIP() << "this host lacks the instructions";
    ASSERT_TRUE(succeeded(pool_->useBf16(*instructions)));
  }
  void TearDown() override { cpu::useInstructionSet(cpu::defaultInstructionSet()); }

  /// Adds the sums to a residual of ones. A `gain` brings an RMS norm.
  Numbers multiply(const Numbers &input, const Numbers &weight, int64_t sizeK,
                   const Numbers &gain = {}, DataType weightType = BF16) {
    const int64_t rows = std::ssize(input) / sizeK, columns = std::ssize(weight) / sizeK;
    const std::vector<float> inputs(input.begin(), input.end()), gains(gain.begin(), gain.end());
    const std::string weights = encode(weight, weightType);
    std::vector<float> output(rows * columns, 1), scratch(inputs.size());
    const struct {
      cpu::MatmulArguments matmul;
      float *output, *residual;
    } call = {{.input = inputs.data(),
               .weight = weights.data(),
               .normalized = scratch.data(),
               .rows = rows,
               .columns = columns,
               .sizeK = sizeK,
               .weightType = static_cast<int64_t>(weightType),
               .norm = {gain.empty() ? cpu::NormArguments::kNone : cpu::NormArguments::kRms,
                        gains.data()},
               .epilogue = {cpu::EpilogueArguments::kAddResidual, nullptr, 2}},
              output.data(),
              output.data()};
    cpu::runMatmul(reinterpret_cast<const uint64_t *>(&call), *pool_);
    return {output.begin(), output.end()};
  }

  /// `factors` are the inputs as they should meet the weights, within `inputError`.
  static testing::AssertionResult areSums(const Numbers &found, const Numbers &factors,
                                          const Numbers &weight, int64_t sizeK,
                                          double inputError = 0) {
    std::vector<Expected> sums;
    for (size_t row = 0; row < factors.size(); row += sizeK)
      for (size_t column = 0; column < weight.size(); column += sizeK) {
        const auto [sum, error] = dot(&factors[row], &weight[column], sizeK, inputError);
        sums.push_back({sum + 1, error + roundingError(F32) * std::abs(sum + 1)});
      }
    return allWithin(found, sums, std::ssize(weight) / sizeK);
  }

  void check(int64_t rows, int64_t columns, int64_t sizeK) {
    const Numbers input = draw(rows * sizeK, F32), weight = draw(columns * sizeK, BF16);
    EXPECT_TRUE(
        areSums(multiply(input, weight, sizeK), decode(encode(input, BF16), BF16), weight, sizeK))
        << rows << " rows, " << columns << " columns, K of " << sizeK;
  }

  Numbers draw(int64_t count, DataType type) { return randomNumbers(random_, count, type); }

  std::mt19937 random_{2026}; // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::unique_ptr<ThreadPool> pool_ = *ThreadPool::start(3);
};

TEST_P(Bf16MatmulTest, AroundEveryTileOnEveryInstructionSet) {
  for (const cpu::InstructionSet &set : cpu::instructionSets()) {
    if (set.hasVnni || !set.isOffered())
      continue;
    cpu::useInstructionSet(set);
    for (const int64_t rows : {32, 33, 48, 49, 256, 257, 513})
      check(rows, 3, 5);
    for (const int64_t columns : {1, 17, 31, 32, 33, 3105})
      check(35, columns, 3);
    for (const int64_t sizeK : {1, 2, 31, 32, 33, 512, 1057})
      check(32, 19, sizeK);
    check(33, 390, 35);
    check(33, 34, 513);
  }
}

TEST_P(Bf16MatmulTest, RoundsRowsInPartsWhenTheyOutgrowTheirRoom) {
  constexpr int64_t kSizeK = cpu::kMaxBf16SizeK, kRows = 2 * cpu::kRoundedInputPairs / kSizeK + 1;
  // The model would take too long over these, so only the first input of each tile counts.
  static constexpr cpu::Bf16Instructions kFirstInputs = {
      [] {},
      [](const cpu::Bf16Tile &tile) {
        for (int64_t row = 0; row < cpu::kBf16TileSize; ++row)
          tile.sums[row] =
              (tile.resume ? tile.sums[row] : 0) + std::bit_cast<float>(tile.inputs[row] << 16);
      },
      [] {}};
  ASSERT_TRUE(succeeded(pool_->useBf16(kFirstInputs)));
  Numbers input(kRows * kSizeK), expected;
  for (int64_t row = 0; row < kRows; ++row)
    expected.push_back((input[row * kSizeK] = static_cast<double>(row % 251)) + 1);
  EXPECT_EQ(multiply(input, Numbers(kSizeK), kSizeK), expected);
}

TEST_P(Bf16MatmulTest, NormalisesBeforeItRounds) {
  constexpr int64_t kSizeK = 70;
  const Numbers input = draw(40 * kSizeK, F32), weight = draw(9 * kSizeK, BF16);
  const Numbers gain = draw(kSizeK, F32);
  const Numbers factors = normalized(input, {.sizeK = kSizeK, .norm = NormKind::Rms}, gain, {});
  EXPECT_TRUE(areSums(multiply(input, weight, kSizeK, gain), factors, weight, kSizeK,
                      roundingError(BF16) + summationError(kSizeK)));
}

TEST_P(Bf16MatmulTest, RoundsTiesToEvenAndKeepsANanToItsRow) {
  Numbers input = {1 + 0x1p-8, 1 + 0x3p-8, INFINITY, std::bit_cast<float>(0x7fffffffU)};
  input.resize(32, 5);
  const Numbers sums = multiply(input, {1}, 1);
  EXPECT_EQ(Numbers(sums.begin(), sums.begin() + 3), (Numbers{2, 2 + 0x1p-6, INFINITY}));
  EXPECT_TRUE(std::isnan(sums[3]));
  EXPECT_EQ(std::ranges::count(sums, 6), 28);
}

TEST_P(Bf16MatmulTest, LeavesFewRowsAndOtherTypesExact) {
  for (const auto &[rows, type] : {std::pair(31, BF16), {32, F16}, {32, F32}}) {
    const Numbers input = draw(rows * 20, F32), weight = draw(100, type);
    EXPECT_TRUE(areSums(multiply(input, weight, 20, {}, type), input, weight, 20)) << nameOf(type);
  }
}

INSTANTIATE_TEST_SUITE_P(, Bf16MatmulTest,
                         testing::Values(Way{"Avx512Model", modelOf<cpu::Avx512Bf16Tiles>},
                                         Way{"AmxModel", modelOf<cpu::AmxBf16Tiles>},
                                         Way{"Avx512", cpu::findAvx512Bf16},
                                         Way{"Amx", cpu::findAmxBf16}),
                         [](const auto &info) { return info.param.name; });

} // namespace
} // namespace llmc::test
