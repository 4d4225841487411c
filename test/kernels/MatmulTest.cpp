// Plain and grouped matmuls, with their norms and epilogues, and their transposed forms.
#include "test/kernels/MatmulReference.h"

namespace llmc::test {
namespace {

using enum DataType;
using Form = Epilogue::Form;

/// How a weight is stored: [columns, K], or [K, columns] as the backward pass meets it.
enum class Layout : uint8_t { Plain, Transposed };

/// Of one or more [columns, K] matrices.
Operand weightIn(Layout layout, const Numbers &weight, int64_t columns, int64_t sizeK,
                 DataType type) {
  Numbers stored = weight;
  for (int64_t at = 0; layout == Layout::Transposed && at < std::ssize(weight); ++at) {
    const int64_t within = at % (columns * sizeK);
    stored[at - within + within % sizeK * columns + within / sizeK] = weight[at];
  }
  return Operand::input(stored, type);
}

template <typename Problem>
Status planFor(KernelTest &test, Layout layout, const Problem &problem) {
  return layout == Layout::Plain ? test.plan(problem) : test.planTransposed(problem);
}

struct MatmulCase {
  DataType weightType;
  int64_t columns, sizeK;
  NormKind norm = NormKind::None;
  Form form = Form::General;
  std::set<int64_t> rows;
  float gainOffset = 0;
  DataType outputType = F32;
  DataType modelType = weightType; ///< Differs for a quantized weight.
  Tuning tuning;
};

struct Matrices {
  Numbers values;
  Operand operand;
};

/// `count` matrices of [columns, K], and then `spoiled` more of NaN.
Matrices randomMatrices(KernelTest &test, Layout layout, DataType type, int64_t columns,
                        int64_t sizeK, int64_t count = 1, int64_t spoiled = 0) {
  const int64_t rows = (count + spoiled) * columns;
  if (isQuantized(type)) {
    auto [values, bytes] = randomQuantized(test.random(), rows, sizeK, type, spoiled * columns);
    return {std::move(values), {std::move(bytes)}};
  }
  Numbers values = randomNumbers(test.random(), count * columns * sizeK, type);
  values.resize(rows * sizeK, NAN);
  return {values, weightIn(layout, values, columns, sizeK, type)};
}

void checkMatmul(KernelTest &test, const MatmulCase &given, Layout layout = Layout::Plain) {
  SCOPED_TRACE(fmt::format("{} weights of {} x {}, norm {}, form {}", nameOf(given.weightType),
                           given.columns, given.sizeK, static_cast<int>(given.norm),
                           static_cast<int>(given.form)));
  const bool normed = given.norm != NormKind::None;
  const int64_t columns = given.columns, sizeK = given.sizeK, maxRows = *given.rows.rbegin();
  const DataType activation = test.library().activationType(given.modelType);
  const Outcome outcome{given.form, given.outputType, columns};
  const MatmulProblem problem{.maxRows = maxRows,
                              .columns = columns,
                              .sizeK = sizeK,
                              .inputType = normed ? F32 : activation,
                              .weightType = given.weightType,
                              .norm = given.norm,
                              .epsilon = 0.25, // Large enough to be missed.
                              .gainOffset = given.gainOffset,
                              .epilogue = outcome.epilogue(test.onCuda()),
                              .widenedType = activation,
                              .tuning = given.tuning};
  ASSERT_TRUE(layout == Layout::Transposed || test.library().takesK(sizeK));
  ASSERT_TRUE(succeeded(planFor(test, layout, problem)));

  const Numbers input = randomNumbers(test.random(), maxRows * sizeK, problem.inputType, 2, 0.5);
  const auto [weight, weightOperand] =
      randomMatrices(test, layout, given.weightType, columns, sizeK);
  const Numbers gain = randomNumbers(test.random(), normed ? sizeK : 0, F32);
  const Numbers shift =
      randomNumbers(test.random(), given.norm == NormKind::Layer ? sizeK : 0, F32);
  const Numbers factors = normed ? normalized(input, problem, gain, shift) : input;
  const double inputError = normed ? roundingError(activation) + summationError(sizeK) : 0;
  std::vector<Expected> sums;
  for (int64_t row = 0; row < maxRows; ++row)
    for (int64_t column = 0; column < columns; ++column)
      sums.push_back(dot(&factors[row * sizeK], &weight[column * sizeK], sizeK, inputError));

  const std::string inputBytes = encode(input, problem.inputType);
  for (const int64_t rows : test.rowCounts(given.rows, maxRows)) {
    std::vector<Operand> operands{{inputBytes.substr(0, inputBytes.size() / maxRows * rows)},
                                  weightOperand,
                                  Operand::input(gain, F32),
                                  Operand::input(shift, F32)};
    const auto expected = outcome.prepare(test, std::span(sums).first(rows * columns), operands);
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    const Operand &output = operands[MatmulProblem::kFirstEpilogueOperand];
    ASSERT_TRUE(allWithin(decode(output.bytes, outcome.type), expected, outcome.width()))
        << rows << " rows";
  }
}

TEST_P(KernelTest, MatmulWithRmsNormAndOddColumns) {
  checkMatmul(*this, {BF16, 67, 192, NormKind::Rms, Form::General, {1, 2, 3, 9, 17, 70}, 1});
}

TEST_P(KernelTest, MatmulWithLayerNormStoresSixteenBits) {
  checkMatmul(*this, {F16, 33, 72, NormKind::Layer, Form::Store, {1, 5, 15, 70}, 0, F16});
}

TEST_P(KernelTest, MatmulAddsResidualOverALongK) {
  checkMatmul(*this, {BF16, 18, 1560, NormKind::None, Form::AddResidual, {1, 4, 7, 33, 66}});
}

TEST_P(KernelTest, MatmulInF32) {
  checkMatmul(*this, {F32, 65, 40, NormKind::Layer, Form::General, {1, 3, 13, 66}});
}

TEST_P(KernelTest, MatmulOfOneColumn) {
  checkMatmul(*this, {F32, 1, 8, NormKind::None, Form::Store, {1, 2, 66}});
}

TEST_P(KernelTest, MatmulWithColumnsForEveryMultiprocessor) {
  checkMatmul(*this, {BF16, 8003, 24, NormKind::Rms, Form::General, {1, 2}});
}

TEST_P(KernelTest, MatmulThatFillsEveryTile) {
  checkMatmul(*this, {BF16, 32, 4096, NormKind::Rms, Form::General, {1, 16}});
}

TEST_P(KernelTest, MatmulDeeperThanOneLoadForEachThread) {
  checkMatmul(*this, {F16, 5, 8200, NormKind::Layer, Form::General, {1, 2}});
}

TEST_P(KernelTest, MatmulTooDeepForRegisters) {
  checkMatmul(*this, {BF16, 3, 16392, NormKind::Rms, Form::Store, {1}});
}

TEST_P(KernelTest, MatmulWithTheLastValueOfEveryChoice) {
  struct Last : Chooser {
    int64_t choose(const Choice &choice) override {
      return choice.values.empty() ? choice.usual : choice.values.back();
    }
  } last;
  checkMatmul(*this,
              {BF16, 139, 648, NormKind::Rms, Form::General, {1, 17, 64}, 0, F32, BF16, {&last}});
}

TEST_P(CpuKernelTest, MatmulAroundEveryTileOfRows) {
  std::set<int64_t> rows{95, 96, 97, 528, 529};
  for (int64_t count = 1; count <= 49; ++count)
    rows.insert(count);
  for (const DataType type : kFloatTypes)
    checkMatmul(*this, {type, 21, 37, NormKind::Rms, Form::General, rows});
}

TEST_P(CpuKernelTest, MatmulAroundEveryTileOfColumns) {
  for (const int64_t columns : {1, 2, 3, 4, 5, 15, 16, 17, 63, 64, 65, 129})
    for (const Form form : {Form::General, Form::Store, Form::AddResidual})
      checkMatmul(*this, {BF16, columns, 33, NormKind::None, form, {1, 7, 16, 25, 50}});
}

TEST_P(CpuKernelTest, MatmulAroundEveryTileOfK) {
  for (const int64_t sizeK : {1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 767, 768, 769, 1537})
    for (const DataType type : kFloatTypes)
      checkMatmul(*this, {type, 17, sizeK, NormKind::Rms, Form::Store, {2, 16, 50}, 0, type});
}

TEST_P(CpuKernelTest, MatmulKeepsWidePanelsForSeveralPartsOfTheRows) {
  for (const Form form : {Form::General, Form::AddResidual})
    checkMatmul(*this, {BF16, 1100, 20, NormKind::None, form, {149}});
}

TEST_P(CpuKernelTest, MatmulKeepsSumsBetweenPassesOverTheK) {
  checkMatmul(*this, {F16, 67, 1600, NormKind::None, Form::AddResidual, {101}});
  checkMatmul(*this, {BF16, 3, 1600, NormKind::None, Form::General, {1056, 1057}});
}

TEST_P(CpuKernelTest, MatmulTooDeepToTurnItsRows) {
  checkMatmul(*this, {BF16, 5, 16400, NormKind::Rms, Form::Store, {16, 32}});
}

TEST_P(CpuKernelTest, MatmulInTasksThatHalve) {
  checkMatmul(*this, {F32, 1001, 400, NormKind::None, Form::General, {1, 3}});
}

TEST_P(KernelTest, QuantizedMatmulWithRmsNormAndOddColumns) {
  checkMatmul(*this, {I8, 67, 192, NormKind::Rms, Form::General, {1, 2, 9, 17, 70}, 1, F32, BF16});
}

TEST_P(KernelTest, QuantizedMatmulWithLayerNormStoresSixteenBits) {
  checkMatmul(*this, {I8, 33, 80, NormKind::Layer, Form::Store, {1, 5, 70}, 0, F16, F16});
}

TEST_P(KernelTest, QuantizedMatmulAddsResidualOverALongK) {
  checkMatmul(*this, {I8, 18, 4624, NormKind::None, Form::AddResidual, {1, 7, 33}, 0, F32, BF16});
}

TEST_P(KernelTest, QuantizedMatmulOfManyRows) {
  checkMatmul(*this, {I8, 19, 32, NormKind::Rms, Form::Store, {130, 260}, 0, BF16, BF16});
  checkMatmul(*this, {I8, 16, 16, NormKind::None, Form::General, {260}, 0, F32, F16});
}

TEST_P(KernelTest, QuantizedMatmulInF32) {
  checkMatmul(*this, {I8, 21, 48, NormKind::None, Form::Store, {1, 3, 66}, 0, F32, F32});
}

TEST_P(CpuKernelTest, QuantizedMatmulAroundEveryTile) {
  std::set<int64_t> rows{95, 97, 529};
  for (int64_t count = 1; count <= 33; ++count)
    rows.insert(count);
  checkMatmul(*this, {I8, 21, 37, NormKind::Rms, Form::General, rows, 0, F32, BF16});
  for (const Form form : {Form::General, Form::Store, Form::AddResidual})
    for (const int64_t columns : {1, 2, 3, 5, 15, 16, 17, 63, 65, 129})
      checkMatmul(*this, {I8, columns, 33, NormKind::None, form, {1, 25}, 0, F32, BF16});
  for (const int64_t sizeK : {1, 3, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 767, 769, 1537})
    checkMatmul(*this, {I8, 17, sizeK, NormKind::Rms, Form::Store, {1, 2, 25}, 0, F32, BF16});
}

TEST_P(KernelTest, MatmulOfLowRank) {
  for (const Layout layout : {Layout::Plain, Layout::Transposed})
    checkMatmul(*this, {BF16, 5, 1064, NormKind::None, Form::General, {70}}, layout);
}

TEST_P(KernelTest, TransposedMatmulWithOddSizes) {
  checkMatmul(*this, {BF16, 67, 75, NormKind::None, Form::General, {1, 9, 70}}, Layout::Transposed);
}

TEST_P(KernelTest, TransposedMatmulAddsResidualInF32) {
  checkMatmul(*this, {F32, 40, 400, NormKind::None, Form::AddResidual, {3, 33}},
              Layout::Transposed);
}

TEST_P(KernelTest, TransposedMatmulToAndFromRankOne) {
  checkMatmul(*this, {BF16, 1, 48, NormKind::None, Form::Store, {37}, 0, BF16}, Layout::Transposed);
  checkMatmul(*this, {F32, 48, 1, NormKind::None, Form::Store, {37}}, Layout::Transposed);
}

TEST_P(CpuKernelTest, TransposedMatmulAroundEveryTile) {
  for (const Form form : {Form::General, Form::Store, Form::AddResidual}) {
    for (const int64_t columns : {2, 15, 16, 17, 33, 49, 64, 65, 385})
      checkMatmul(*this, {BF16, columns, 7, NormKind::None, form, {1, 6, 7, 50}},
                  Layout::Transposed);
    for (const int64_t sizeK : {15, 16, 17, 192, 193, 385})
      checkMatmul(*this, {F32, 70, sizeK, NormKind::None, form, {13}}, Layout::Transposed);
    checkMatmul(*this, {F32, 2, 65, NormKind::None, form, {1700}}, Layout::Transposed);
  }
}

struct GroupedCase {
  DataType weightType;
  int64_t experts, chosen, columns, sizeK;
  bool inputPerAssignment;
  std::set<int64_t> rows;
  DataType modelType = weightType; ///< Differs for a quantized weight.
};

void checkGroupedMatmul(KernelTest &test, const GroupedCase &given, Layout layout = Layout::Plain) {
  const int64_t columns = given.columns, sizeK = given.sizeK, maxRows = *given.rows.rbegin();
  const Outcome outcome{.columns = columns};
  const DataType activation = test.library().activationType(given.modelType);
  ASSERT_TRUE(succeeded(planFor(test, layout,
                                GroupedMatmulProblem{.maxRows = maxRows,
                                                     .experts = given.experts,
                                                     .chosen = given.chosen,
                                                     .columns = columns,
                                                     .sizeK = sizeK,
                                                     .inputPerAssignment = given.inputPerAssignment,
                                                     .weightType = given.weightType,
                                                     .epilogue = outcome.epilogue(test.onCuda()),
                                                     .widenedType = activation})));
  const auto [weight, weightOperand] =
      randomMatrices(test, layout, given.weightType, columns, sizeK, given.experts - 1, 1);
  const int64_t assignmentsPerInput = given.inputPerAssignment ? 1 : given.chosen;

  for (const int64_t rows : test.rowCounts(given.rows, maxRows)) {
    const std::vector<int32_t> experts =
        chooseExperts(test.random(), given.experts, given.chosen, rows);
    const int64_t assignments = std::ssize(experts);
    const Numbers input =
        randomNumbers(test.random(), assignments / assignmentsPerInput * sizeK, activation);
    std::vector<Expected> sums;
    for (int64_t assignment = 0; assignment < assignments; ++assignment)
      for (int64_t column = 0; column < columns; ++column)
        sums.push_back(dot(&input[assignment / assignmentsPerInput * sizeK],
                           &weight[(experts[assignment] * columns + column) * sizeK], sizeK, 0));

    std::vector<Operand> operands{Operand::input(input, activation), weightOperand,
                                  Operand::input(experts)};
    const auto expected = outcome.prepare(test, sums, operands);
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    const Operand &output = operands[GroupedMatmulProblem::kFirstEpilogueOperand];
    ASSERT_TRUE(allWithin(decode(output.bytes, F32), expected, outcome.width())) << rows << " rows";
  }
}

TEST_P(KernelTest, GroupedMatmulSharesATokensInput) {
  checkGroupedMatmul(*this, {BF16, 8, 2, 67, 72, false, {1, 3, 17, 90}});
}

TEST_P(KernelTest, GroupedMatmulTakesAnInputForEachAssignment) {
  checkGroupedMatmul(*this, {F32, 5, 3, 18, 40, true, {1, 2, 40}});
}

TEST_P(KernelTest, GroupedMatmulWithManyIdleExperts) {
  checkGroupedMatmul(*this, {F16, 70, 1, 8, 16, true, {1, 35}});
}

TEST_P(KernelTest, GroupedMatmulWithSeveralTilesEachWay) {
  checkGroupedMatmul(*this, {BF16, 3, 1, 131, 264, false, {170}});
  checkGroupedMatmul(*this, {BF16, 2, 1, 4300, 8, false, {18}});
}

TEST_P(CpuKernelTest, GroupedMatmulWithSeveralBlocksOfRows) {
  for (const DataType type : kFloatTypes)
    checkGroupedMatmul(*this, {type, 40, 2, 70, 9, type == F16, {750}});
}

TEST_P(KernelTest, QuantizedGroupedMatmul) {
  checkGroupedMatmul(*this, {I8, 8, 2, 67, 80, false, {1, 3, 17, 90}, BF16});
  checkGroupedMatmul(*this, {I8, 5, 3, 18, 48, true, {1, 40}, F32});
}

TEST_P(Fp8KernelTest, QuantizedMatmuls) {
  checkMatmul(*this, {F8, 67, 192, NormKind::Rms, Form::General, {1, 9, 70}, 0, F32, BF16});
  checkMatmul(*this, {F8, 18, 528, NormKind::None, Form::AddResidual, {1, 5, 33}, 0, F32, F16});
  checkMatmul(*this, {F8, 21, 48, NormKind::None, Form::Store, {1, 20}, 0, F32, F32});
  checkGroupedMatmul(*this, {F8, 4, 2, 34, 80, false, {1, 40}, BF16});
}

TEST_P(KernelTest, GroupedTransposedMatmul) {
  checkGroupedMatmul(*this, {BF16, 6, 2, 67, 37, true, {1, 50}}, Layout::Transposed);
  checkGroupedMatmul(*this, {F32, 4, 1, 24, 40, true, {19}}, Layout::Transposed);
  checkGroupedMatmul(*this, {BF16, 3, 2, 136, 200, true, {21}}, Layout::Transposed);
}

TEST_P(CpuKernelTest, GroupedTransposedMatmulWithSeveralBlocksEachWay) {
  checkGroupedMatmul(*this, {BF16, 9, 2, 390, 5, true, {150}}, Layout::Transposed);
  checkGroupedMatmul(*this, {F32, 3, 1, 20, 400, true, {30}}, Layout::Transposed);
}

} // namespace
} // namespace llmc::test
