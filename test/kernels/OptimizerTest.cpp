// The gradient's sum of squares, and AdamW.
#include "test/kernels/Harness.h"

#include "kernels/abi/Training.h"

namespace llmc::test {
namespace {

using enum DataType;

/// Every term is large enough to be missed. This is the third step.
constexpr OptimizerSettings kSettings{.learningRate = 0.125F,
                                      .beta1 = 0.9F,
                                      .beta2 = 0.95F,
                                      .epsilon = 0.01F,
                                      .weightDecay = 0.25F,
                                      .maxGradientNorm = 2,
                                      .firstCorrection = 0.271F,
                                      .secondCorrection = 0.142625F,
                                      .sumOfSquares = 3};

/// Returns the total afterwards, and expects the other settings to stay.
double addSquares(KernelTest &test, const Numbers &gradient) {
  std::vector operands{Operand::input(gradient, F32),
                       Operand::updated(Operand::input(std::vector{kSettings}))};
  const std::string others = operands[1].bytes.substr(0, offsetof(OptimizerSettings, sumOfSquares));
  EXPECT_TRUE(succeeded(test.run(operands, {})));
  EXPECT_TRUE(operands[1].bytes.starts_with(others));
  return operands[1].as<OptimizerSettings>()[0].sumOfSquares;
}

void checkSquareSum(KernelTest &test, int64_t elements) {
  SCOPED_TRACE(elements);
  ASSERT_TRUE(succeeded(test.plan(SquareSumProblem{elements})));
  Numbers gradient = randomNumbers(test.random(), elements, F32);
  gradient.back() = 30;
  const double sum = std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0);
  EXPECT_NEAR(addSquares(test, gradient), kSettings.sumOfSquares + sum,
              summationError(elements) * sum);
  for (const double spoiled : {NAN, INFINITY}) {
    gradient[elements / 2] = spoiled;
    EXPECT_FALSE(std::isfinite(addSquares(test, gradient)));
  }
}

TEST_P(KernelTest, SquareSumAddsToTheTotal) {
  checkSquareSum(*this, 1);
  checkSquareSum(*this, 9001);
}

TEST_P(KernelTest, SquareSumCountsItsShareOfCopiedElements) {
  ASSERT_TRUE(succeeded(plan(SquareSumProblem{.elements = 3, .copies = 4})));
  EXPECT_EQ(addSquares(*this, {1, -2, 3}), kSettings.sumOfSquares + 3.5);
}

TEST_P(CpuKernelTest, SquareSumOfManyParts) { checkSquareSum(*this, 200'003); }

struct Parameter {
  Numbers master, gradient, first, second;

  Parameter(KernelTest &test, int64_t elements)
      : master(randomNumbers(test.random(), elements, F32)),
        gradient(randomNumbers(test.random(), elements, F32)),
        first(randomNumbers(test.random(), elements, F32)),
        second(randomNumbers(test.random(), elements, F32)) {
    for (double &moment : second)
      moment = std::abs(moment);
    // As in an embedding's row that no token has used.
    for (int64_t at = 5; at < elements; at += 50)
      gradient[at] = first[at] = second[at] = 0;
  }

  std::vector<Operand> operands(DataType type, const OptimizerSettings &settings) const {
    const auto updated = [](const Numbers &numbers, DataType stored = F32) {
      return Operand::updated(Operand::input(numbers, stored));
    };
    return {updated(master, type),
            type == F32 ? Operand::alias(AdamWProblem::kWeight) : updated(master),
            updated(gradient),
            updated(first),
            updated(second),
            Operand::input(std::vector{settings})};
  }
};

void checkUpdate(KernelTest &test, const AdamWProblem &problem, const OptimizerSettings &settings) {
  const Parameter before(test, problem.elements);
  std::vector<Operand> operands = before.operands(problem.type, settings);
  ASSERT_TRUE(succeeded(test.run(operands, {})));

  const double limit = settings.maxGradientNorm, rate = settings.learningRate;
  const double clip =
      limit > 0 ? std::min(1.0, limit / (std::sqrt(settings.sumOfSquares) + 1e-6)) : 1;
  const double beta1 = settings.beta1, beta2 = settings.beta2, error = 16 * roundingError(F32);
  std::vector<Expected> masters, firsts, seconds;
  for (int64_t at = 0; at < problem.elements; ++at) {
    const double gradient = before.gradient[at] * clip;
    const double first = beta1 * before.first[at] + (1 - beta1) * gradient;
    const double firstError = error * (std::abs(before.first[at]) + std::abs(gradient));
    const double second = beta2 * before.second[at] + (1 - beta2) * gradient * gradient;
    const double step = rate / settings.firstCorrection /
                        (std::sqrt(second / settings.secondCorrection) + settings.epsilon);
    masters.push_back({before.master[at] * (1 - rate * settings.weightDecay) - step * first,
                       error * std::abs(before.master[at]) + 2 * step * firstError});
    firsts.push_back({first, firstError});
    seconds.push_back({second, error * second});
  }
  const auto after = [&](int operand) { return decode(operands[operand].bytes, F32); };
  const Numbers master = after(problem.type == F32 ? AdamWProblem::kWeight : AdamWProblem::kMaster);
  EXPECT_TRUE(allWithin(master, masters, 1));
  EXPECT_TRUE(allWithin(after(AdamWProblem::kFirstMoment), firsts, 1));
  EXPECT_TRUE(allWithin(after(AdamWProblem::kSecondMoment), seconds, 1));
  EXPECT_TRUE(after(AdamWProblem::kGradient) == Numbers(problem.elements));
  EXPECT_TRUE(operands[AdamWProblem::kWeight].bytes == encode(master, problem.type))
      << "the weight is not its master, rounded to nearest";
}

void checkSkippedUpdate(KernelTest &test, const AdamWProblem &problem, double sumOfSquares) {
  OptimizerSettings settings = kSettings;
  settings.sumOfSquares = sumOfSquares;
  Parameter parameter(test, problem.elements);
  parameter.gradient.back() = sumOfSquares;
  std::vector<Operand> operands = parameter.operands(problem.type, settings);
  ASSERT_TRUE(succeeded(test.run(operands, {})));
  parameter.gradient.assign(problem.elements, 0);
  const std::vector<Operand> expected = parameter.operands(problem.type, settings);
  for (size_t index = 0; index < operands.size(); ++index)
    EXPECT_TRUE(operands[index].bytes == expected[index].bytes) << "operand " << index;
}

void checkAdamW(KernelTest &test, const AdamWProblem &problem) {
  SCOPED_TRACE(fmt::format("{} elements of {}", problem.elements, nameOf(problem.type)));
  ASSERT_TRUE(succeeded(test.plan(problem)));
  OptimizerSettings settings = kSettings;
  checkUpdate(test, problem, settings); // Below the limit.
  settings.sumOfSquares = 50;
  checkUpdate(test, problem, settings); // Clipped.
  settings.maxGradientNorm = 0;
  checkUpdate(test, problem, settings); // No limit.
  checkSkippedUpdate(test, problem, NAN);
  checkSkippedUpdate(test, problem, INFINITY);
}

TEST_P(KernelTest, AdamWUpdatesAnF32WeightInPlace) { checkAdamW(*this, {1031, F32}); }

TEST_P(KernelTest, AdamWRoundsABf16WeightFromItsMaster) { checkAdamW(*this, {2051, BF16}); }

TEST_P(CpuKernelTest, AdamWFromOneElementToManyTasks) {
  for (const int64_t elements : {1, 16, 17, 16'401})
    for (const DataType type : {F32, BF16})
      checkAdamW(*this, {elements, type});
}

} // namespace
} // namespace llmc::test
