// Plain and grouped matmuls of weights that lie in strips, in every encoding.
#include "kernels/cpu/InstructionSet.h"
#include "runtime/checkpoint/codes/Codes.h"
#include "test/kernels/MatmulReference.h"

namespace llmc::test {
namespace {

using enum DataType;
using Form = Epilogue::Form;

// What --quantize int4 makes, and then the encodings of files.
constexpr const char *kRounded = "int4.g256.s32.bf16.offsets";
constexpr const char *kEncodings[] = {kRounded,
                                      "int5.g192.s32.bf16.offsets",
                                      "int6.g96.s32.bf16.offsets",
                                      "int4.g32.f16",
                                      "int4.g32.f16.offsets",
                                      "int5.g32.f16",
                                      "int5.g32.f16.offsets",
                                      "int8.g32.f16",
                                      "int4.g256.s32.f16.offsets",
                                      "int5.g256.s32.f16.offsets",
                                      "int6.g256.s16.f16",
                                      "fp4.g32.bf16",
                                      "fp4.g32.f32",
                                      "int4.g128.f32.offsets",
                                      "int4.g128.bf16",
                                      "int8.g128.f32.offsets",
                                      "int8.g768.f32",
                                      "fp8.g128.f32",
                                      "fp8.g768.bf16"};
/// Every group above divides it.
constexpr int64_t kCommonK = 768;

struct EncodedMatrix {
  Encoding encoding;
  int64_t sizeK = 0;
  bool needsWideInput = false;
  Numbers values;
  /// Of the terms that make up each value, which a kernel may sum apart.
  Numbers sizes;
  Operand operand;
};

uint8_t randomCode(std::mt19937 &random, DataType element) {
  const auto code = static_cast<uint8_t>(random() % (1 << bitsOf(element)));
  return element == F8 && code % 128 == 127 ? code - 1 : code;
}

/// Draws from all codes and multipliers, and scales of both signs that make values of about
/// `size`. The last `spoiledRows` have NaN for scales.
EncodedMatrix randomEncoded(std::mt19937 &random, const Encoding &encoding, int64_t rows,
                            int64_t sizeK, double size = 1, int64_t spoiledRows = 0) {
  const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
  const double range = encoding.element == F8 ? 448 : 1 << bitsOf(encoding.element);
  const double deviation = size / (subColumns > 0 ? 64 : 1);
  const Numbers scales = randomNumbers(random, rows * sizeK / group, scaleType, deviation / range);
  const Numbers shifts = randomNumbers(random, rows * sizeK / group, scaleType, deviation);
  Codes codes;
  codes.resize(rows, sizeK);
  for (uint8_t &code : codes.codes)
    code = randomCode(random, encoding.element);
  RunScale run;
  for (int64_t at = 0; at < rows * sizeK; at += kRunCodes) {
    run.scale = at / sizeK < rows - spoiledRows ? static_cast<float>(scales[at / group]) : NAN;
    run.offset = offsets ? static_cast<float>(shifts[at / group]) : 0;
    if (subColumns > 0 && at % subColumns == 0) {
      run.subScale = static_cast<int8_t>(random());
      run.subOffset = static_cast<int8_t>(offsets ? random() : 1);
    }
    codes.runs[at / kRunCodes] = run;
  }

  EncodedMatrix matrix{.encoding = encoding, .sizeK = sizeK};
  std::vector<float> values(sizeK);
  for (int64_t row = 0; row < rows; ++row) {
    dequantizeRow(encoding, codes, row, values.data());
    matrix.values.insert(matrix.values.end(), values.begin(), values.end());
    for (int64_t column = 0; column < sizeK; ++column) {
      const RunScale &own = *codes.runsAt(row, column);
      matrix.sizes.push_back(encoding.isInteger() ? std::abs(own.scale * own.subScale) * range +
                                                        std::abs(own.offset * own.subOffset)
                                                  : std::abs(values[column]));
    }
  }
  matrix.operand.bytes.resize(matrixBytes(encoding, rows, sizeK));
  auto *strips = reinterpret_cast<std::byte *>(matrix.operand.bytes.data());
  for (int64_t row = 0; row < rows; row += kStripRows)
    packStrip(encoding, codes, row, strips + row / kStripRows * StripLayout(encoding, sizeK).bytes);
  return matrix;
}

/// How the CPU rounds inputs: so many share a scale, and have so many levels on either side of
/// zero.
struct InputRounding {
  int64_t count = kBlockCodes;
  int levels = 0;
};

InputRounding inputRoundingFor(const EncodedMatrix &matrix) {
  const auto &[element, grouping] = matrix.encoding;
  const cpu::InstructionSet &set = cpu::currentInstructionSet();
  if (element == F8 || set.name == "portable")
    return {};
  if (element == I8 && (!set.hasVnni || matrix.needsWideInput))
    return grouping.columns == matrix.sizeK && !grouping.offsets ? InputRounding{512, 32512}
                                                                 : InputRounding{.levels = 32767};
  if (set.isTunedForZen && bitsOf(element) <= 5)
    return {.levels = element == I4 ? 120 : 112};
  return {.levels = 127};
}

/// How far a kernel may move each input before it multiplies: by `relative` of itself, and then by
/// half a step of the levels, which span the largest that shares its scale.
Numbers inputErrors(const Numbers &input, double relative, const EncodedMatrix &matrix,
                    bool roundsInput) {
  const auto [count, levels] = roundsInput ? inputRoundingFor(matrix) : InputRounding();
  Numbers errors;
  while (errors.size() < input.size()) {
    const int64_t left = matrix.sizeK - std::ssize(errors) % matrix.sizeK;
    const std::span block(&input[errors.size()], std::min(count, left));
    double largest = 0;
    for (const double value : block)
      largest = std::max(largest, std::abs(value));
    for (const double value : block)
      errors.push_back(relative * std::abs(value) + (levels > 0 ? largest / levels / 2 : 0));
  }
  return errors;
}

/// `errors` are those of `input`.
Expected encodedDot(const double *input, const double *errors, const EncodedMatrix &matrix,
                    int64_t row) {
  const double *values = &matrix.values[row * matrix.sizeK];
  const double *sizes = &matrix.sizes[row * matrix.sizeK];
  double sum = 0, magnitudes = 0, worst = 0, squares = 0;
  for (int64_t at = 0; at < matrix.sizeK; ++at) {
    const double moved = errors[at] * (values[at] < 0 ? -values[at] : values[at]);
    sum += input[at] * values[at];
    magnitudes += (input[at] < 0 ? -input[at] : input[at]) * sizes[at];
    worst += moved;
    squares += moved * moved;
  }
  // Four times the root of the squares is seven standard deviations of independent roundings.
  return {sum, summationError(matrix.sizeK) * magnitudes + std::min(worst, 4 * std::sqrt(squares))};
}

/// Scales make the inputs of a row differ in size from block to block, and one block is zero.
Numbers randomInput(std::mt19937 &random, int64_t count, DataType type) {
  Numbers input = randomNumbers(random, count, type, 2, 0.5);
  for (int64_t at = 0; at < count; ++at)
    input[at] *= at / kBlockCodes == 2 ? 0 : 1 << at / kBlockCodes % 5;
  return input;
}

/// CUDA ignores `roundsInput`.
std::vector<bool> roundings(const KernelTest &test) {
  return test.onCuda() ? std::vector{false} : std::vector{false, true};
}

struct EncodedCase {
  const char *encoding;
  int64_t columns, sizeK;
  std::set<int64_t> rows;
  DataType modelType = BF16;
  NormKind norm = NormKind::None;
  Form form = Form::General;
  DataType outputType = F32;
  double weightSize = 1;
  Tuning tuning;
  bool needsWideInput = false;
};

void checkMatmul(KernelTest &test, const EncodedCase &given, bool roundsInput) {
  SCOPED_TRACE(fmt::format("{} of {} x {} in {}, norm {}, form {}, rounds input {}", given.encoding,
                           given.columns, given.sizeK, nameOf(given.modelType),
                           static_cast<int>(given.norm), static_cast<int>(given.form),
                           roundsInput));
  const std::optional<Encoding> encoding = encodingNamed(given.encoding);
  ASSERT_TRUE(encoding && isSound(*encoding, given.sizeK));
  const bool normed = given.norm != NormKind::None;
  const int64_t columns = given.columns, sizeK = given.sizeK, maxRows = *given.rows.rbegin();
  const DataType activation = test.library().activationType(given.modelType);
  const Outcome outcome{given.form, given.outputType, columns};
  const MatmulProblem problem{.maxRows = maxRows,
                              .columns = columns,
                              .sizeK = sizeK,
                              .inputType = normed ? F32 : activation,
                              .weightType = encoding->element,
                              .norm = given.norm,
                              .epsilon = 0.25, // Large enough to be missed.
                              .gainOffset = given.norm == NormKind::Rms ? 1.0F : 0.0F,
                              .epilogue = outcome.epilogue(test.onCuda()),
                              .widenedType = activation,
                              .tuning = given.tuning,
                              .grouping = encoding->grouping,
                              .roundsInput = roundsInput,
                              .needsWideInput = given.needsWideInput};
  ASSERT_TRUE(succeeded(test.plan(problem)));

  const Numbers input = randomInput(test.random(), maxRows * sizeK, problem.inputType);
  EncodedMatrix weight = randomEncoded(test.random(), *encoding, columns, sizeK, given.weightSize);
  weight.needsWideInput = given.needsWideInput;
  const Numbers gain = randomNumbers(test.random(), normed ? sizeK : 0, F32);
  const Numbers shift =
      randomNumbers(test.random(), given.norm == NormKind::Layer ? sizeK : 0, F32);
  const Numbers factors = normed ? normalized(input, problem, gain, shift) : input;
  const auto sumsWith = [&](double weightError) {
    const double normError = normed ? roundingError(activation) + summationError(sizeK) : 0;
    const Numbers errors = inputErrors(factors, normError + weightError, weight, roundsInput);
    std::vector<Expected> sums;
    for (int64_t at = 0; at < maxRows * sizeK; at += sizeK)
      for (int64_t column = 0; column < columns; ++column)
        sums.push_back(encodedDot(&factors[at], &errors[at], weight, column));
    return sums;
  };
  const std::vector<Expected> exactSums = sumsWith(0);

  const std::string inputBytes = encode(input, problem.inputType);
  for (const int64_t rows : test.rowCounts(given.rows, maxRows)) {
    // A copy for cuBLASLt is rounded to the activations' type.
    const bool widens =
        std::ranges::count(test.routine().select(rows, false).launches, "widen_strips",
                           [](const Launch &launch) { return std::string_view(launch.name); }) > 0;
    const std::vector<Expected> sums = widens ? sumsWith(roundingError(activation)) : exactSums;
    std::vector<Operand> operands{{inputBytes.substr(0, inputBytes.size() / maxRows * rows)},
                                  weight.operand,
                                  Operand::input(gain, F32),
                                  Operand::input(shift, F32)};
    const auto expected = outcome.prepare(test, std::span(sums).first(rows * columns), operands);
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    const Operand &output = operands[MatmulProblem::kFirstEpilogueOperand];
    ASSERT_TRUE(allWithin(decode(output.bytes, outcome.type), expected, outcome.width()))
        << rows << " rows";
  }
}

void checkMatmul(KernelTest &test, const EncodedCase &given) {
  for (const bool roundsInput : roundings(test))
    checkMatmul(test, given, roundsInput);
}

TEST_P(EncodedKernelTest, MatmulInEveryEncoding) {
  // On CUDA every kernel has to be compiled, and all widen their weights with the same code.
  const std::set<int64_t> rows = onCuda() ? std::set<int64_t>{1} : std::set<int64_t>{1, 3, 18};
  int turn = 0;
  for (const char *encoding : kEncodings)
    checkMatmul(*this, {encoding, 19, kCommonK, rows, turn++ % 2 == 0 ? BF16 : F16});
}

TEST_P(EncodedKernelTest, MatmulWithRmsNormAndOddColumns) {
  checkMatmul(*this,
              {"int4.g96.s32.bf16.offsets", 35, 288, {1, 2, 9, 70, 260}, BF16, NormKind::Rms});
}

TEST_P(EncodedKernelTest, MatmulWithLayerNormStoresSixteenBits) {
  checkMatmul(*this,
              {"int6.g256.s16.f16", 33, 256, {1, 5}, F16, NormKind::Layer, Form::Store, F16});
}

TEST_P(EncodedKernelTest, MatmulAddsResidualOverALongK) {
  checkMatmul(
      *this,
      {"int5.g192.s32.bf16.offsets", 18, 8256, {1, 7}, BF16, NormKind::None, Form::AddResidual});
}

TEST_P(EncodedKernelTest, MatmulWithANormTooLongForRegisters) {
  checkMatmul(*this, {"int4.g32.f16", 3, 8224, {1}, BF16, NormKind::Rms, Form::Store, BF16});
}

TEST_P(EncodedKernelTest, MatmulWithColumnsForEveryMultiprocessor) {
  checkMatmul(*this, {"fp4.g32.bf16", 17003, 32, {1}, BF16, NormKind::Rms});
}

TEST_P(EncodedKernelTest, MatmulKeepsF32Exact) {
  checkMatmul(*this, {"int8.g96.f32.offsets", 21, 96, {1, 3}, F32, NormKind::Layer}, false);
}

TEST_P(EncodedKernelTest, MatmulTakesScalesBeyondF16) {
  for (const double size : {1e-9, 1e9})
    checkMatmul(*this, {kRounded, 16, 256, {1}, F16, NormKind::None, Form::Store, F32, size});
}

TEST_P(EncodedKernelTest, MatmulWithTheLastValueOfEveryChoice) {
  struct Last : Chooser {
    int64_t choose(const Choice &choice) override {
      return choice.values.empty() ? choice.usual : choice.values.back();
    }
  } last;
  checkMatmul(*this, {"int6.g256.s16.f16",
                      139,
                      1280,
                      {1, 8, 9},
                      BF16,
                      NormKind::Rms,
                      Form::General,
                      F32,
                      1,
                      {&last}});
}

TEST_P(EncodedCpuKernelTest, MatmulAroundEveryTile) {
  std::set<int64_t> rows{63, 64, 65, 97, 529};
  for (int64_t count = 1; count <= 33; ++count)
    rows.insert(count);
  for (const char *encoding : {"int4.g32.f16.offsets", "int8.g64.f32"})
    checkMatmul(*this, {encoding, 21, 64, rows, BF16, NormKind::Rms});
  for (const Form form : {Form::General, Form::Store, Form::AddResidual})
    for (const int64_t columns : {1, 2, 15, 16, 17, 33, 63, 65, 129})
      checkMatmul(*this, {"int4.g32.f16", columns, 32, {1, 25}, BF16, NormKind::None, form});
  checkMatmul(*this, {kRounded, 17, 2304, {2, 3, 7, 40}});
  checkMatmul(*this, {"int8.g2336.f32", 17, 2336, {1, 4, 7, 40}});
}

TEST_P(EncodedCpuKernelTest, MatmulOfOneRowInSeveralStreams) {
  for (const char *encoding : kEncodings)
    checkMatmul(*this, {encoding, 1201, kCommonK, {1}});
  for (const Form form : {Form::General, Form::Store, Form::AddResidual})
    for (const int64_t columns : {47, 80, 1439, 1440, 1499})
      checkMatmul(*this, {"int4.g32.f16", columns, 64, {1}, BF16, NormKind::None, form});
}

TEST_P(EncodedCpuKernelTest, MatmulKeepsSixteenBitsOfAnEightBitHeadsInputs) {
  for (const char *encoding : {"int8.g32.f16", "int8.g64.f32"})
    checkMatmul(*this, {.encoding = encoding,
                        .columns = 40,
                        .sizeK = 64,
                        .rows = {1, 6, 20},
                        .needsWideInput = true});
}

/// `input` is [rows, kCommonK], and may be rounded.
std::vector<float> multiplyRows(KernelTest &test, const EncodedMatrix &weight,
                                std::span<const double> input) {
  const int64_t rows = std::ssize(input) / kCommonK, columns = std::ssize(weight.values) / kCommonK;
  EXPECT_TRUE(
      succeeded(test.plan(MatmulProblem{.maxRows = rows,
                                        .columns = columns,
                                        .sizeK = kCommonK,
                                        .weightType = weight.encoding.element,
                                        .epilogue = {.operandCount = 1, .form = Form::Store},
                                        .grouping = weight.encoding.grouping,
                                        .roundsInput = true})));
  std::vector<Operand> operands{Operand::input(Numbers(input.begin(), input.end()), F32),
                                weight.operand,
                                {},
                                {},
                                Operand::output(rows * columns * 4)};
  EXPECT_TRUE(succeeded(test.run(operands, {.rows = rows})));
  return operands.back().as<float>();
}

/// Rounding magnifies the least difference from layer to layer, so a batch would change tokens.
TEST_P(EncodedCpuKernelTest, MatmulGivesARowTheSameBitsAloneAndAmongOthers) {
  constexpr int64_t kRows = 23, kColumns = 48;
  for (const char *name : kEncodings) {
    const EncodedMatrix weight = randomEncoded(random(), *encodingNamed(name), kColumns, kCommonK);
    if (inputRoundingFor(weight).count > kBlockCodes)
      continue; // Its 16-bit inputs magnify little.
    const Numbers input = randomInput(random(), kRows * kCommonK, F32);
    std::vector<float> alone;
    for (int64_t row = 0; row < kRows; ++row)
      std::ranges::copy(
          multiplyRows(*this, weight, std::span(input).subspan(row * kCommonK, kCommonK)),
          std::back_inserter(alone));
    for (const int64_t rows : {int64_t{4}, int64_t{11}, kRows})
      EXPECT_EQ(multiplyRows(*this, weight, std::span(input).first(rows * kCommonK)),
                std::vector(alone.begin(), alone.begin() + rows * kColumns))
          << name << ", " << rows << " rows";
  }
}

TEST_P(EncodedCpuKernelTest, MatmulKeepsAnInputThatIsNotFiniteInItsRow) {
  constexpr int64_t kColumns = 16;
  for (const char *name : kEncodings) {
    const EncodedMatrix weight = randomEncoded(random(), *encodingNamed(name), kColumns, kCommonK);
    for (const int64_t rows : {3, 17}) {
      Numbers input = randomInput(random(), rows * kCommonK, F32);
      input[5] = NAN;
      input[kCommonK + 700] = -INFINITY;
      const std::vector<float> sums = multiplyRows(*this, weight, input);
      for (int64_t at = 0; at < rows * kColumns; ++at)
        ASSERT_EQ(std::isfinite(sums[at]), at >= 2 * kColumns) << name << ", sum " << at;
    }
  }
}

struct GroupedCase {
  const char *encoding;
  int64_t experts, chosen, columns, sizeK;
  bool inputPerAssignment;
  std::set<int64_t> rows;
  DataType modelType = BF16;
};

void checkGroupedMatmul(KernelTest &test, const GroupedCase &given, bool roundsInput) {
  SCOPED_TRACE(fmt::format("{}, rounds input {}", given.encoding, roundsInput));
  const std::optional<Encoding> encoding = encodingNamed(given.encoding);
  ASSERT_TRUE(encoding && isSound(*encoding, given.sizeK));
  const int64_t columns = given.columns, sizeK = given.sizeK, maxRows = *given.rows.rbegin();
  const Outcome outcome{.columns = columns};
  const DataType activation = test.library().activationType(given.modelType);
  ASSERT_TRUE(
      succeeded(test.plan(GroupedMatmulProblem{.maxRows = maxRows,
                                               .experts = given.experts,
                                               .chosen = given.chosen,
                                               .columns = columns,
                                               .sizeK = sizeK,
                                               .inputPerAssignment = given.inputPerAssignment,
                                               .weightType = encoding->element,
                                               .epilogue = outcome.epilogue(test.onCuda()),
                                               .widenedType = activation,
                                               .grouping = encoding->grouping,
                                               .roundsInput = roundsInput})));
  const EncodedMatrix weight =
      randomEncoded(test.random(), *encoding, given.experts * columns, sizeK, 1, columns);
  const int64_t assignmentsPerInput = given.inputPerAssignment ? 1 : given.chosen;

  for (const int64_t rows : test.rowCounts(given.rows, maxRows)) {
    const std::vector<int32_t> experts =
        chooseExperts(test.random(), given.experts, given.chosen, rows);
    const int64_t assignments = std::ssize(experts);
    const Numbers input =
        randomInput(test.random(), assignments / assignmentsPerInput * sizeK, activation);
    const Numbers errors = inputErrors(input, 0, weight, roundsInput);
    std::vector<Expected> sums;
    for (int64_t assignment = 0; assignment < assignments; ++assignment)
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t at = assignment / assignmentsPerInput * sizeK;
        sums.push_back(
            encodedDot(&input[at], &errors[at], weight, experts[assignment] * columns + column));
      }

    std::vector<Operand> operands{Operand::input(input, activation), weight.operand,
                                  Operand::input(experts)};
    const auto expected = outcome.prepare(test, sums, operands);
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    const Operand &output = operands[GroupedMatmulProblem::kFirstEpilogueOperand];
    ASSERT_TRUE(allWithin(decode(output.bytes, F32), expected, outcome.width())) << rows << " rows";
  }
}

void checkGroupedMatmul(KernelTest &test, const GroupedCase &given) {
  for (const bool roundsInput : roundings(test))
    checkGroupedMatmul(test, given, roundsInput);
}

TEST_P(EncodedKernelTest, GroupedMatmulSharesATokensInput) {
  checkGroupedMatmul(*this, {"fp4.g32.bf16", 8, 2, 48, 96, false, {1, 3, 17, 90}});
}

TEST_P(EncodedKernelTest, GroupedMatmulTakesAnInputForEachAssignment) {
  checkGroupedMatmul(*this, {"int4.g64.s32.f16.offsets", 5, 3, 16, 128, true, {1, 2, 40}, F32});
}

TEST_P(EncodedCpuKernelTest, GroupedMatmulInEveryEncoding) {
  for (const char *encoding : kEncodings)
    checkGroupedMatmul(*this, {encoding, 3, 1, 16, kCommonK, true, {1, 7}});
  checkGroupedMatmul(*this, {"int4.g32.f16", 40, 2, 80, 32, false, {400}});
}

} // namespace
} // namespace llmc::test
