// The head's matmul with its cross-entropy and both gradients.
#include "test/kernels/Harness.h"

namespace llmc::test {
namespace {

using enum DataType;

class HeadLossData {
public:
  /// Every fourth row and the last of several have no loss.
  HeadLossData(KernelTest &test, const HeadLossProblem &problem, int64_t rows)
      : problem_(problem), rows_(rows), narrow_(test.library().activationType(problem.type)),
        input_(randomNumbers(test.random(), rows * problem.sizeK, narrow_)),
        weight_(randomNumbers(test.random(), problem.vocabulary * problem.sizeK, problem.type,
                              3 / std::sqrt(problem.sizeK))),
        earlierGradient_(randomNumbers(test.random(), std::ssize(weight_), F32, 0.01)) {
    if (!problem.accumulate)
      earlierGradient_.assign(earlierGradient_.size(), 0);
    for (int64_t row = 0; row < rows; ++row) {
      const bool scored = row % 4 != 1 && (row == 0 || row + 1 < rows);
      lossWeights_.push_back(scored ? static_cast<double>(1 + row % 3) / 16 : 0);
      targets_.push_back(static_cast<int32_t>(row == 0 ? problem.vocabulary - 1
                                                       : test.random()() % problem.vocabulary));
    }
  }

  void dropAllLosses() { lossWeights_.assign(rows_, 0); }

  /// Puts the logits of a row that has a loss hundreds apart.
  void sharpenThirdRow() {
    for (int64_t at = 0; at < problem_.sizeK; ++at)
      input_[2 * problem_.sizeK + at] *= 64;
  }

  /// For a kernel that scales the input's rows in place of the logits' gradient, and rounds both.
  void allowScaledInput() { weightRoundings_ = 2; }

  void check(KernelTest &test) {
    SCOPED_TRACE(fmt::format("{} rows", rows_));
    std::vector operands{
        Operand::input(input_, narrow_),
        Operand::input(weight_, problem_.type),
        Operand::input(targets_),
        Operand::input(lossWeights_, F32),
        Operand::output(rows_ * byteSize(F32)),
        Operand::output(problem_.inputGradient ? std::ssize(input_) * byteSize(F32) : 0),
        Operand::updated(
            Operand::input(problem_.weightGradient ? earlierGradient_ : Numbers(), F32))};
    if (!problem_.accumulate)
      operands.back() = Operand::updated(Operand::input(Numbers(weight_.size(), NAN), F32));
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows_})));
    const auto result = [&](int operand) { return decode(operands[operand].bytes, F32); };

    const Numbers logprobs = result(HeadLossProblem::kLogprobs);
    Reference expected = reference();
    for (int64_t row = 0; row < rows_; ++row)
      if (lossWeights_[row] == 0 && logprobs[row] == 0)
        expected.logprobs[row] = {};
    EXPECT_TRUE(allWithin(logprobs, expected.logprobs, 1));
    if (problem_.inputGradient)
      checkGradient(result(HeadLossProblem::kInputGradient), expected.input, input_,
                    Numbers(input_.size()));
    if (problem_.weightGradient)
      checkGradient(result(HeadLossProblem::kWeightGradient), expected.weight, weight_,
                    earlierGradient_);
  }

private:
  struct Reference {
    std::vector<Expected> logprobs, input, weight;
  };
  struct Softmax {
    Numbers logits;
    double logSum = 0, error = 0; ///< The error of any one logprob.
  };

  Softmax softmaxOf(int64_t row) const {
    const int64_t sizeK = problem_.sizeK;
    const double cap = problem_.softCap;
    Softmax softmax;
    double total = 0, largest = 0;
    for (int64_t token = 0; token < problem_.vocabulary; ++token) {
      double sum = 0, magnitudes = 0;
      for (int64_t at = 0; at < sizeK; ++at) {
        const double term = input_[row * sizeK + at] * weight_[token * sizeK + at];
        sum += term;
        magnitudes += std::abs(term);
      }
      largest = std::max(largest, magnitudes);
      total += std::exp(softmax.logits.emplace_back(cap > 0 ? cap * std::tanh(sum / cap) : sum));
    }
    softmax.logSum = std::log(total);
    softmax.error =
        2 * summationError(sizeK) * (largest + cap) + summationError(problem_.vocabulary);
    return softmax;
  }

  double loss() const {
    double sum = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      const Softmax softmax = softmaxOf(row);
      sum += lossWeights_[row] * (softmax.logSum - softmax.logits[targets_[row]]);
    }
    return sum;
  }

  Reference reference() const {
    const int64_t sizeK = problem_.sizeK;
    Reference expected{.input = std::vector<Expected>(input_.size())};
    for (const double earlier : earlierGradient_)
      expected.weight.push_back({earlier, summationError(rows_) * std::abs(earlier)});
    // A kernel may round the logits' gradient to the activations' type.
    const double relative = roundingError(narrow_) + summationError(rows_ + problem_.vocabulary);
    for (int64_t row = 0; row < rows_; ++row) {
      const Softmax softmax = softmaxOf(row);
      expected.logprobs.push_back({softmax.logits[targets_[row]] - softmax.logSum, softmax.error});
      for (int64_t token = 0; token < problem_.vocabulary; ++token) {
        const double logit = softmax.logits[token], chance = std::exp(logit - softmax.logSum);
        const double hit = token == targets_[row] ? 1 : 0;
        const double unit = problem_.softCap > 0 ? logit / problem_.softCap : 0;
        const double slope = lossWeights_[row] * (chance - hit) * (1 - unit * unit);
        const double error =
            lossWeights_[row] * (chance + hit) * 2 * softmax.error + relative * std::abs(slope);
        const auto add = [&](Expected &sum, double factor) {
          sum = {sum.value + slope * factor, sum.tolerance + error * std::abs(factor)};
        };
        for (int64_t at = 0; at < sizeK; ++at) {
          add(expected.input[row * sizeK + at], weight_[token * sizeK + at]);
          add(expected.weight[token * sizeK + at], input_[row * sizeK + at]);
          expected.weight[token * sizeK + at].tolerance +=
              (weightRoundings_ - 1) * roundingError(narrow_) *
              std::abs(slope * input_[row * sizeK + at]);
        }
      }
    }
    return expected;
  }

  /// Against the reference everywhere and, in a small problem, against the loss's own slope.
  void checkGradient(const Numbers &actual, const std::vector<Expected> &expected,
                     Numbers &variables, const Numbers &earlier) {
    ASSERT_TRUE(allWithin(actual, expected, problem_.sizeK));
    if (rows_ * std::ssize(weight_) > 200'000)
      return;
    for (const size_t at : {size_t{0}, variables.size() / 2, variables.size() - 1})
      EXPECT_NEAR(actual[at] - earlier[at], slopeIn(variables[at], [&] { return loss(); }),
                  expected[at].tolerance + kSlopeError);
  }

  HeadLossProblem problem_;
  int64_t rows_;
  DataType narrow_;
  int weightRoundings_ = 1;
  Numbers input_, weight_, earlierGradient_, lossWeights_;
  std::vector<int32_t> targets_;
};

void checkHeadLoss(KernelTest &test, const HeadLossProblem &problem) {
  SCOPED_TRACE(
      fmt::format("{} x {} in {}", problem.vocabulary, problem.sizeK, nameOf(problem.type)));
  ASSERT_TRUE(succeeded(test.plan(problem)));
  for (const int64_t rows : test.rowCounts({1, problem.maxRows}, problem.maxRows))
    HeadLossData(test, problem, rows).check(test);
}

TEST_P(KernelTest, HeadLossWithBothGradientsAndOddSizes) {
  checkHeadLoss(*this, {19, 131, 37, F32, 0, true, true});
}

TEST_P(KernelTest, HeadLossWithASoftCapInBf16) {
  checkHeadLoss(*this, {35, 97, 32, BF16, 4, true, true});
}

TEST_P(KernelTest, HeadLossOfAFrozenHead) {
  checkHeadLoss(*this, {7, 1100, 16, BF16, 0, true, false});
}

TEST_P(KernelTest, HeadLossWithoutGradients) {
  checkHeadLoss(*this, {9, 64, 24, F32, 4, false, false});
}

TEST_P(KernelTest, HeadLossOfRowsWithoutAnyLoss) {
  const HeadLossProblem problem{19, 131, 37, F32, 0, true, true};
  ASSERT_TRUE(succeeded(plan(problem)));
  HeadLossData data(*this, problem, 5);
  data.dropAllLosses();
  data.check(*this);
}

TEST_P(KernelTest, HeadLossSetsTheWeightGradientWhateverItHeld) {
  const HeadLossProblem problem{4200, 11, 4, BF16, 0, true, true, false};
  ASSERT_TRUE(succeeded(plan(problem)));
  for (const int64_t rows : {3, 2200})
    HeadLossData(*this, problem, rows).check(*this);
  HeadLossData idle(*this, problem, 5);
  idle.dropAllLosses();
  idle.check(*this);
}

TEST_P(KernelTest, HeadLossOverSeveralChunksOfRows) {
  checkHeadLoss(*this, {1500, 13, 8, F32, 0, true, true});
}

TEST_P(KernelTest, HeadLossOfStepsThatEndInEitherOfTwoLargeChunks) {
  const HeadLossProblem problem{4200, 11, 4, BF16, 0, true, true};
  ASSERT_TRUE(succeeded(plan(problem)));
  for (const int64_t rows : {3, 2200})
    HeadLossData(*this, problem, rows).check(*this);
}

TEST_P(KernelTest, HeadLossOfALargeVocabulary) {
  checkHeadLoss(*this, {3, 17'003, 4, BF16, 0, true, true});
}

/// Sizes at which Hopper takes the exponentials inside the matmul.
void checkLargeHeadLoss(KernelTest &test, const HeadLossProblem &problem, int64_t rows,
                        bool sharp = false) {
  ASSERT_TRUE(succeeded(test.plan(problem)));
  HeadLossData data(test, problem, rows);
  data.allowScaledInput();
  if (sharp)
    data.sharpenThirdRow();
  data.check(test);
}

TEST_P(HopperKernelTest, LargeHeadLoss) {
  checkLargeHeadLoss(*this, {9000, 1027, 72, BF16, 0, true, true}, 131);
}

TEST_P(HopperKernelTest, LargeHeadLossOfATargetFarBelowThePeak) {
  checkLargeHeadLoss(*this, {9000, 1027, 72, BF16, 0, true, true}, 6, /*sharp=*/true);
}

/// Each input is a multiple of its target's weights, which leaves the other tokens no chance. Any
/// gradient at all would come from rounding the target's logit in two ways.
TEST_P(HopperKernelTest, LargeHeadLossOfCertainTargetsHasNoGradient) {
  constexpr int64_t kRows = 40, kVocabulary = 1027, kSizeK = 256;
  ASSERT_TRUE(succeeded(plan(HeadLossProblem{1024, kVocabulary, kSizeK, BF16, 0, true, false})));
  const Numbers weight = randomNumbers(random(), kVocabulary * kSizeK, BF16);
  Numbers input;
  std::vector<int32_t> targets;
  for (int64_t row = 0; row < kRows; ++row) {
    const int64_t target = targets.emplace_back(kVocabulary - 1 - 25 * row);
    for (int64_t at = 0; at < kSizeK; ++at)
      input.push_back(4 * weight[target * kSizeK + at]);
  }
  std::vector operands{Operand::input(input, BF16),
                       Operand::input(weight, BF16),
                       Operand::input(targets),
                       Operand::input(Numbers(kRows, 1), F32),
                       Operand::output(kRows * byteSize(F32)),
                       Operand::output(kRows * kSizeK * byteSize(F32)),
                       Operand()};
  ASSERT_TRUE(succeeded(run(operands, {.rows = kRows})));
  EXPECT_THAT(decode(operands[HeadLossProblem::kInputGradient].bytes, F32), testing::Each(0));
}

TEST_P(HopperKernelTest, LargeHeadLossWithASoftCapOrWithoutGradients) {
  checkLargeHeadLoss(*this, {1024, 1024, 16, BF16, 4, true, false}, 9);
  checkLargeHeadLoss(*this, {1024, 1030, 16, BF16, 0, false, false}, 9);
}

TEST_P(CpuKernelTest, HeadLossAroundEveryTile) {
  for (const int64_t vocabulary : {1, 16, 65, 2000})
    checkHeadLoss(*this, {30, vocabulary, 9, BF16, 0, vocabulary != 65, true});
  checkHeadLoss(*this, {10, 70, 800, F32, 0, true, true});
}

TEST_P(CpuKernelTest, HeadLossKeepsItsScratchSmall) {
  ASSERT_TRUE(succeeded(plan(HeadLossProblem{8192, 262'144, 2048, BF16, 0, true, true})));
  EXPECT_LT(routine().scratchBytes, int64_t{64} << 20);
}

} // namespace
} // namespace llmc::test
