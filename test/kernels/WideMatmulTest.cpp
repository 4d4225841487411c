// CUDA's matmuls of many rows whose epilogue has a wide form.
#include "test/kernels/Harness.h"

namespace llmc::test {
namespace {

using enum DataType;

/// operands[0] = sum * operands[1] + operands[2][column], in bf16.
std::string wideCodeFor(int64_t columns) {
  return fmt::format(R"(
inline constexpr int kWideEpilogueLoads = 3;
template <typename Memory>
__device__ __forceinline__ void wideEpilogue(Memory &memory, void *const *operands, int row,
                                             int run, const float *sums) {{
  const int at = row * {} + 8 * run;
  const float *bias = static_cast<const float *>(operands[2]) + 8 * run;
  const Vector factors = memory.template load<16>(0, static_cast<const bf16 *>(operands[1]) + at);
  const Vector terms[] = {{memory.template load<16>(1, bias), memory.template load<16>(2, bias + 4)}};
  const auto result = [&](int index) {{
    return sums[index] * toFloat(elementOf<bf16>(factors, index)) +
           elementOf<float>(terms[index / 4], index % 4);
  }};
  memory.template store<bf16>(static_cast<bf16 *>(operands[0]) + at, result(0), result(1),
                              result(2), result(3), result(4), result(5), result(6), result(7));
}}
)",
                     columns);
}

class FusionChooser : public Chooser {
public:
  explicit FusionChooser(bool fuses) : fuses_(fuses) {}
  int64_t choose(const Choice &choice) override {
    return choice.name == "fused_epilogue" ? int64_t{fuses_} : choice.usual;
  }

private:
  bool fuses_;
};

struct WideCase {
  int64_t rows, columns, sizeK;
  bool transposed = false;
};

void checkWideMatmul(KernelTest &test, const WideCase &given, bool fuses) {
  const auto [rows, columns, sizeK, transposed] = given;
  FusionChooser chooser(fuses);
  // The few-row kernels are planned too, and need the form for pairs.
  const char *unused = "__device__ void epilogue(void *const *, int, int, float, float) {}";
  const MatmulProblem problem{.maxRows = rows,
                              .columns = columns,
                              .sizeK = sizeK,
                              .inputType = BF16,
                              .weightType = BF16,
                              .epilogue = {.code = unused,
                                           .operandCount = 3,
                                           .outputType = BF16,
                                           .wideCode = wideCodeFor(columns)},
                              .tuning = {&chooser}};
  ASSERT_TRUE(succeeded(transposed ? test.planTransposed(problem) : test.plan(problem)));
  ASSERT_EQ(test.routine().select(rows, false).launches.back().name,
            fuses ? "warpgroup_matmul" : "matmul_epilogue");

  const Numbers input = randomNumbers(test.random(), rows * sizeK, BF16);
  const Numbers weight = randomNumbers(test.random(), columns * sizeK, BF16);
  const Numbers factors = randomNumbers(test.random(), rows * columns, BF16);
  const Numbers bias = randomNumbers(test.random(), columns, F32);
  std::vector<Expected> expected;
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int64_t row = at / columns, column = at % columns;
    double sum = 0, magnitudes = 0;
    for (int64_t term = 0; term < sizeK; ++term) {
      const double product = input[row * sizeK + term] *
                             weight[transposed ? term * columns + column : column * sizeK + term];
      sum += product;
      magnitudes += std::abs(product);
    }
    // The sum is rounded, and so is the result.
    const double value = sum * factors[at] + bias[column];
    const double error = std::abs(factors[at]) *
                         (summationError(sizeK) * magnitudes + roundingError(BF16) * std::abs(sum));
    expected.push_back({value, error + roundingError(BF16) * (std::abs(value) + error)});
  }

  std::vector operands{Operand::input(input, BF16),
                       Operand::input(weight, BF16),
                       Operand(),
                       Operand(),
                       Operand::output(rows * columns * byteSize(BF16)),
                       Operand::input(factors, BF16),
                       Operand::input(bias, F32)};
  ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows})));
  EXPECT_TRUE(allWithin(decode(operands[MatmulProblem::kFirstEpilogueOperand].bytes, BF16),
                        expected, columns));
}

TEST_P(HopperKernelTest, WideEpilogueFollowsCublas) {
  checkWideMatmul(*this, {131, 40, 24, true}, /*fuses=*/false);
}

TEST_P(HopperKernelTest, MatmulTilesAreCutOnEverySide) {
  checkWideMatmul(*this, {261, 200, 328}, /*fuses=*/true);
  checkWideMatmul(*this, {70, 200, 72, true}, /*fuses=*/true);
}

TEST_P(HopperKernelTest, DeepMatmulsHaveWiderTiles) {
  checkWideMatmul(*this, {130, 264, 1032, true}, /*fuses=*/true);
}

/// A block's third tile is the first to meet each barrier in a phase that it has had before. With
/// three steps of K to a tile, the ring of four stages also turns in the middle of one.
TEST_P(HopperKernelTest, MatmulBlocksGoFromTileToTile) {
  const int64_t blocks = onStandin() ? 6 : 132;
  checkWideMatmul(*this, {3 * blocks * 128 + 5, 8, 136, true}, /*fuses=*/true);
}

} // namespace
} // namespace llmc::test
