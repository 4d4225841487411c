// The gated delta rule, against its recurrence token by token and that recurrence's slopes.
#include "test/kernels/Harness.h"

namespace llmc::test {
namespace {

using enum DataType;
using enum DeltaRuleProblem::Operand;

struct Batch {
  std::vector<int32_t> lengths;
  int64_t padding = 0; ///< Rows, and as many empty sequences.
};

class DeltaRuleData {
public:
  DeltaRuleData(KernelTest &test, const DeltaRuleShape &shape, const Batch &batch)
      : test_(test), shape_(shape), stateWidth_(shape.keyDim * shape.valueDim) {
    for (const int32_t length : batch.lengths)
      starts_.push_back(starts_.back() + length);
    rows_ = starts_.back() + batch.padding;
    starts_.resize(starts_.size() + batch.padding, starts_.back());
    for (const int side : {kQuery, kKey})
      inputs_[side] = draw(rows_ * shape.keyHeads * shape.keyDim, 0.8 / std::sqrt(shape.keyDim));
    inputs_[kValue] = draw(rows_ * valueWidth());
    // Most decays are weak, so that old tokens count, and some wipe the state out.
    for (const double number : draw(rows_ * shape.valueHeads))
      inputs_[kLogDecay].push_back(number > 2.2 ? -300
                                                : static_cast<float>(-0.1 * std::abs(number)));
    for (const double number : draw(rows_ * shape.valueHeads))
      inputs_[kBeta].push_back(static_cast<float>(1 / (1 + std::exp(number))));
  }

  /// Sequence s goes from page 2 s + 1 to page 2 s. Padding sequences have pages too.
  void checkCached(bool decoding) {
    const int64_t page = shape_.valueHeads * stateWidth_;
    Numbers state = draw(2 * sequences() * page);
    std::vector<int32_t> previous(rows_), next;
    for (int32_t sequence = 0; sequence < sequences(); ++sequence) {
      std::fill(&previous[starts_[sequence]], previous.data() + starts_[sequence + 1],
                2 * sequence + 1);
      next.push_back(2 * sequence);
    }
    std::vector<Operand> operands = inputs();
    operands.insert(operands.end(),
                    {Operand::updated(Operand::input(state, F32)), Operand::input(previous),
                     Operand::input(next), outputLike(kValue)});
    ASSERT_TRUE(succeeded(test_.run(operands, {rows_, sequences()}, decoding)));
    expectNear("output", operands[kOutput], recur(&state));
    expectNear("state", operands[kState], state);
  }

  void checkForward() {
    std::vector<Operand> operands = inputs();
    operands.push_back(outputLike(kValue));
    ASSERT_TRUE(succeeded(test_.run(operands, {rows_, sequences()})));
    expectNear("output", operands.back(), recur());
  }

  /// Each gradient is tried along random directions, which every element has a part in.
  void checkBackward() {
    Numbers outputGradient = draw(rows_ * valueWidth());
    std::fill(outputGradient.begin() + starts_.back() * valueWidth(), outputGradient.end(), 0);
    std::vector<Operand> operands = inputs();
    operands.push_back(Operand::input(outputGradient, F32));
    for (int input = 0; input < kStarts; ++input)
      operands.push_back(outputLike(input));
    ASSERT_TRUE(succeeded(test_.run(operands, {rows_, sequences()})));
    for (int trial = 0; trial < 3 * kStarts; ++trial) {
      const int input = trial % kStarts;
      const Numbers start = inputs_[input], direction = draw(std::ssize(start));
      const Numbers gradient =
          decode(operands[PackedDeltaRuleProblem::kFirstGradient + input].bytes, F32);
      double distance = 0;
      const double slope = slopeIn(distance, [&] {
        for (size_t at = 0; at < start.size(); ++at)
          inputs_[input][at] = start[at] + distance * direction[at];
        return dot(recur(), outputGradient);
      });
      inputs_[input] = start;
      EXPECT_NEAR(dot(gradient, direction), slope,
                  error() * std::sqrt(dot(gradient, gradient)) + kSlopeError)
          << "input " << input;
    }
  }

private:
  static double dot(const Numbers &left, const Numbers &right) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  }

  int64_t sequences() const { return std::ssize(starts_) - 1; }
  int64_t valueWidth() const { return shape_.valueHeads * shape_.valueDim; }
  Numbers draw(int64_t count, double deviation = 1) {
    return randomNumbers(test_.random(), count, F32, deviation);
  }
  Operand outputLike(int input) const { return Operand::output(std::ssize(inputs_[input]) * 4); }

  /// Relative to the results' size. The factors of up to four matmuls in a row may be rounded.
  double error() const {
    return test_.onCuda() && shape_.type == BF16 ? 8 * roundingError(BF16)
                                                 : 4 * summationError(shape_.keyDim);
  }

  std::vector<Operand> inputs() const {
    std::vector<Operand> operands;
    operands.reserve(kOutput);
    for (const Numbers &input : inputs_)
      operands.push_back(Operand::input(input, F32));
    operands.push_back(Operand::input(starts_));
    return operands;
  }

  void expectNear(const char *name, const Operand &actual, const Numbers &wanted) const {
    const double largest = std::max(std::ranges::max(wanted), -std::ranges::min(wanted));
    std::vector<Expected> expected(wanted.size());
    for (size_t at = 0; at < wanted.size(); ++at)
      expected[at] = {wanted[at], error() * largest / 2};
    EXPECT_TRUE(allWithin(decode(actual.bytes, F32), expected, shape_.valueDim)) << name;
  }

  void takeToken(int64_t row, int64_t head, double *state, Numbers &output) const {
    const int64_t index = row * shape_.valueHeads + head, columns = shape_.valueDim;
    const int64_t keyStart = index / (shape_.valueHeads / shape_.keyHeads) * shape_.keyDim;
    const double *query = &inputs_[kQuery][keyStart], *key = &inputs_[kKey][keyStart];
    const double decay = std::exp(inputs_[kLogDecay][index]);
    for (int64_t column = 0; column < columns; ++column) {
      double change = inputs_[kValue][index * columns + column];
      for (int64_t at = 0; at < shape_.keyDim; ++at)
        change -= key[at] * (state[at * columns + column] *= decay);
      for (int64_t at = 0; at < shape_.keyDim; ++at)
        output[index * columns + column] +=
            query[at] * (state[at * columns + column] += key[at] * inputs_[kBeta][index] * change);
    }
  }

  Numbers recur(Numbers *pages = nullptr) const {
    Numbers output(rows_ * valueWidth());
    for (int64_t sequence = 0; sequence < sequences() && starts_[sequence] < starts_.back();
         ++sequence)
      for (int64_t head = 0; head < shape_.valueHeads; ++head) {
        const auto placeOn = [&](int64_t page) {
          return pages->begin() + (page * shape_.valueHeads + head) * stateWidth_;
        };
        Numbers state(stateWidth_);
        if (pages)
          std::copy_n(placeOn(2 * sequence + 1), stateWidth_, state.begin());
        for (int64_t row = starts_[sequence]; row < starts_[sequence + 1]; ++row)
          takeToken(row, head, state.data(), output);
        if (pages)
          std::ranges::copy(state, placeOn(2 * sequence));
      }
    return output;
  }

  KernelTest &test_;
  DeltaRuleShape shape_;
  int64_t stateWidth_, rows_ = 0;
  std::vector<int32_t> starts_{0};
  Numbers inputs_[kStarts];
};

DeltaRuleShape shapeOf(DataType type, int64_t keyHeads, int64_t valueHeads, int64_t keyDim,
                       int64_t valueDim) {
  return {200, 8, keyHeads, valueHeads, keyDim, valueDim, type};
}

const Batch kAroundChunks{{33, 1, 64, 5}, 2};

void checkCached(KernelTest &test, const DeltaRuleShape &shape,
                 const Batch &batch = kAroundChunks) {
  ASSERT_TRUE(succeeded(test.plan(DeltaRuleProblem{shape})));
  DeltaRuleData(test, shape, {{1, 1, 1}, 1}).checkCached(/*decoding=*/true);
  DeltaRuleData(test, shape, batch).checkCached(/*decoding=*/false);
}

void checkPacked(KernelTest &test, const DeltaRuleShape &shape,
                 const Batch &batch = kAroundChunks) {
  DeltaRuleData data(test, shape, batch);
  ASSERT_TRUE(succeeded(test.plan(PackedDeltaRuleProblem{shape})));
  data.checkForward();
  ASSERT_TRUE(succeeded(test.plan(PackedDeltaRuleProblem{shape, true})));
  data.checkBackward();
}

TEST_P(KernelTest, DeltaRuleWithSharedKeysAtOddSizes) {
  checkCached(*this, shapeOf(F32, 2, 4, 13, 37));
}

TEST_P(KernelTest, DeltaRuleInBf16) {
  checkCached(*this, shapeOf(BF16, 1, 1, 128, 32), {{40, 2}, 1});
}

TEST_P(KernelTest, PackedDeltaRuleAtOddSizes) { checkPacked(*this, shapeOf(F32, 2, 2, 13, 37)); }

TEST_P(KernelTest, PackedDeltaRuleInBf16) {
  checkPacked(*this, shapeOf(BF16, 1, 1, 40, 16), {{70, 3}, 1});
}

TEST_P(CpuKernelTest, DeltaRuleOfEveryShortRun) {
  for (int32_t tokens = 2; tokens <= 13; ++tokens)
    checkCached(*this, shapeOf(F32, 1, 2, 24, 30 + tokens), {{tokens, 27 - tokens}, 1});
}

TEST_P(CpuKernelTest, DeltaRuleAtEveryKindOfHeadSize) {
  for (const auto [keyDim, valueDim] : {std::pair(1, 1), {128, 128}, {256, 130}, {33, 256}}) {
    checkCached(*this, shapeOf(F32, 1, 2, keyDim, valueDim), {{35, 2}});
    checkPacked(*this, shapeOf(F32, 1, 1, keyDim, valueDim), {{35, 2}});
  }
}

} // namespace
} // namespace llmc::test
