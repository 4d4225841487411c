#include "test/kernels/MatmulReference.h"

namespace llmc::test {

using enum DataType;

Epilogue Outcome::epilogue(bool cuda) const {
  const int operands = form == Form::Store ? 1 : 2;
  if (cuda)
    return {cudaCode(), operands, form, type};
  const std::string name = form == Form::General ? "mix" : fmt::format("store_{}", nameOf(type));
  return {name, operands + 1, form, type};
}

std::string Outcome::cudaCode() const {
  const char *general = R"(
  output[0] += first - second;
  output[1] += second + static_cast<const float *>(operands[1])[pair];)";
  const char *residual = R"(
  const float *residual = static_cast<const float *>(operands[1]) + at;
  output[0] = first + residual[0];
  if (whole) output[1] = second + residual[1];)";
  const char *store = R"(
  output[0] = fromFloat<Output>(first);
  if (whole) output[1] = fromFloat<Output>(second);)";
  return fmt::format(R"(
__device__ __forceinline__ void epilogue(void *const *operands, int row, int pair, float first,
                                         float second) {{
  using Output = {0};
  const int at = row * {1} + 2 * pair;
  [[maybe_unused]] const bool whole = 2 * pair + 1 < {1};
  Output *output = static_cast<Output *>(operands[0]) + at;{2}
}}
)",
                     type == F32 ? "float" : nameOf(type), width(),
                     form == Form::General ? general
                     : form == Form::Store ? store
                                           : residual);
}

std::vector<Expected> Outcome::prepare(KernelTest &test, std::span<const Expected> sums,
                                       std::vector<Operand> &operands) const {
  const int64_t rows = std::ssize(sums) / columns;
  const Numbers addend = randomNumbers(test.random(), rows * width(), F32);
  const Numbers bias = randomNumbers(test.random(), width() / 2, F32);
  if (form == Form::General)
    operands.insert(operands.end(),
                    {Operand::updated(Operand::input(addend, F32)), Operand::input(bias, F32)});
  else
    operands.push_back(Operand::output(rows * columns * byteSize(type)));
  if (form == Form::AddResidual)
    operands.push_back(Operand::input(addend, F32));
  if (!test.onCuda())
    operands.push_back(Operand::input(std::vector{static_cast<int32_t>(columns)}));

  std::vector<Expected> expected;
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < width(); ++column) {
      const auto sum = [&](int64_t at) {
        return at < columns ? sums[row * columns + at] : Expected{};
      };
      Expected result = sum(column);
      const auto add = [&](double value, double tolerance) {
        result.value += value;
        result.tolerance += tolerance + roundingError(F32) * std::abs(result.value);
      };
      if (form == Form::General && column % 2 == 0)
        add(-sum(column + 1).value, sum(column + 1).tolerance);
      else if (form == Form::General)
        add(bias[column / 2], 0);
      if (form != Form::Store)
        add(addend[row * width() + column], 0);
      result.tolerance += roundingError(type) * (std::abs(result.value) + result.tolerance);
      expected.push_back(result);
    }
  return expected;
}

Expected dot(const double *input, const double *weight, int64_t sizeK, double inputError) {
  double sum = 0, magnitudes = 0, squares = 0;
  for (int64_t at = 0; at < sizeK; ++at) {
    const double term = input[at] * weight[at];
    sum += term;
    magnitudes += term < 0 ? -term : term;
    squares += term * term;
  }
  // Four times the root of the squares is seven standard deviations of independent roundings.
  return {sum, summationError(sizeK) * magnitudes +
                   inputError * std::min(magnitudes, 4 * std::sqrt(squares))};
}

Numbers normalized(Numbers input, const MatmulProblem &problem, const Numbers &gain,
                   const Numbers &shift) {
  const bool layer = problem.norm == NormKind::Layer;
  const auto sizeK = static_cast<double>(problem.sizeK);
  for (size_t start = 0; start < input.size(); start += problem.sizeK) {
    const std::span<double> row(input.data() + start, problem.sizeK);
    const double mean = layer ? std::accumulate(row.begin(), row.end(), 0.0) / sizeK : 0;
    double variance = 0;
    for (const double value : row)
      variance += (value - mean) * (value - mean) / sizeK;
    for (size_t at = 0; at < row.size(); ++at)
      row[at] = (row[at] - mean) / std::sqrt(variance + problem.epsilon) *
                    (gain[at] + problem.gainOffset) +
                (layer ? shift[at] : 0);
  }
  return input;
}

std::vector<int32_t> chooseExperts(std::mt19937 &random, int64_t experts, int64_t count,
                                   int64_t rows) {
  std::vector<int32_t> all(experts - 1), chosen;
  for (int64_t row = 0; row < rows; ++row) {
    std::iota(all.begin(), all.end(), 0);
    std::shuffle(all.begin() + (row % 4 == 3 ? 0 : 1), all.end(), random);
    std::shuffle(all.begin(), all.begin() + count, random);
    chosen.insert(chosen.end(), all.begin(), all.begin() + count);
  }
  return chosen;
}

} // namespace llmc::test
