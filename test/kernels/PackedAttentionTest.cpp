// Attention over whole packed sequences, forward and backward.
#include "kernels/abi/Random.h"
#include "test/kernels/Harness.h"
#include "test/kernels/TestScores.h"

namespace llmc::test {
namespace {

using enum DataType;
using Problem = PackedAttentionProblem;

struct Batch {
  std::vector<int32_t> lengths;
  int64_t padding = 0; ///< Rows, and as many empty sequences.
};

class PackedAttentionData {
public:
  PackedAttentionData(KernelTest &test, const Problem &problem, const Batch &batch)
      : problem_(problem), narrow_(test.library().activationType(problem.type)) {
    for (const int32_t length : batch.lengths) {
      for (int32_t position = 0; position < length; ++position)
        positions_.push_back(position);
      starts_.push_back(starts_.back() + length);
    }
    positions_.resize(positions_.size() + batch.padding, 0);
    starts_.resize(starts_.size() + batch.padding, starts_.back());
    const auto draw = [&](int64_t heads) {
      return randomNumbers(test.random(), std::ssize(positions_) * heads * problem.headDim,
                           narrow_);
    };
    query_ = draw(problem.heads);
    key_ = draw(problem.kvHeads);
    value_ = draw(problem.kvHeads);
    outputGradient_ = draw(problem.heads);
    std::fill(outputGradient_.begin() + starts_.back() * problem.heads * problem.headDim,
              outputGradient_.end(), 0);

    if (problem.scores.sinks) {
      sinks_ = randomNumbers(test.random(), problem.heads, F32, 1, 1);
      headValues_ = randomNumbers(test.random(), problem.heads, F32, 0.15, 0.5);
    }

    // Some are 0, which keeps all of a query's keys.
    while (problem.dropout > 0 && seeds_.size() < positions_.size() * problem.heads)
      seeds_.push_back(seeds_.size() % 7 == 3 ? 0 : test.random()() % (1 << 24) + 1);

    output_.resize(query_.size());
    logSumExp_.resize(positions_.size() * problem.heads);
    queryGradient_.resize(query_.size());
    keyGradient_.resize(key_.size());
    valueGradient_.resize(key_.size());
    for (int64_t query = 0; query < starts_.back() * problem.heads; ++query)
      addToReference(query);
  }

  void checkForward(KernelTest &test) const {
    std::vector<Operand> operands = inputs();
    operands.push_back(Operand::output(std::ssize(output_) * byteSize(narrow_)));
    operands.push_back(Operand::output(std::ssize(logSumExp_) * byteSize(F32)));
    addPerHead(operands);
    ASSERT_TRUE(succeeded(test.run(operands, sizes())));
    EXPECT_TRUE(allWithin(decode(operands[Problem::kOutput].bytes, narrow_), output_,
                          problem_.heads * problem_.headDim));
    EXPECT_TRUE(
        allWithin(decode(operands[Problem::kLogSumExp].bytes, F32), logSumExp_, problem_.heads));
  }

  void checkBackward(KernelTest &test) {
    std::vector<Operand> operands = inputs();
    operands.insert(operands.end(), {Operand::input(valuesOf(output_), narrow_),
                                     Operand::input(valuesOf(logSumExp_), F32),
                                     Operand::input(outputGradient_, narrow_)});
    if (const int64_t width = problem_.gradients.rowWidth)
      operands.insert(operands.end(),
                      {Operand::output(std::ssize(positions_) * width * byteSize(narrow_)),
                       Operand::alias(Problem::kQueryGradient),
                       Operand::alias(Problem::kQueryGradient)});
    else
      for (const Numbers *variables : {&query_, &key_, &value_})
        operands.push_back(Operand::output(std::ssize(*variables) * byteSize(narrow_)));
    addPerHead(operands);
    ASSERT_TRUE(succeeded(test.run(operands, sizes())));
    if (problem_.gradients.rowWidth)
      separateGradients(operands);
    checkGradient("query", operands[Problem::kQueryGradient], queryGradient_, query_);
    checkGradient("key", operands[Problem::kKeyGradient], keyGradient_, key_);
    checkGradient("value", operands[Problem::kValueGradient], valueGradient_, value_);
  }

private:
  /// What one query, numbered row * heads + head, sees.
  struct Softmax {
    struct Key {
      int64_t offset; ///< Into the keys and the values.
      double score, dropout;
    };
    std::vector<Key> keys;
    double logSum = 0, error = 0; ///< The error of any one log-probability.
    double chanceOf(const Key &key) const { return std::exp(key.score - logSum); }
  };

  void addPerHead(std::vector<Operand> &operands) const {
    if (problem_.scores.sinks) {
      operands.resize(Problem::kSinks, Operand::alias(Problem::kQuery));
      operands.insert(operands.end(),
                      {Operand::input(sinks_, F32), Operand::input(headValues_, F32)});
    }
    if (!seeds_.empty()) {
      operands.resize(Problem::kSeeds, Operand::alias(Problem::kQuery));
      operands.push_back(Operand::input(seeds_, F32));
    }
  }

  /// The slope of the function of the scores.
  double gainOf(int64_t query) const {
    return problem_.scores.headValues ? headValues_[query % problem_.heads] : 1;
  }

  static Numbers valuesOf(const std::vector<Expected> &expected) {
    Numbers values(expected.size());
    std::ranges::transform(expected, values.begin(), &Expected::value);
    return values;
  }

  /// The tolerance is the sum of the terms' magnitudes.
  Expected dot(const double *left, const double *right) const {
    Expected sum;
    for (int64_t at = 0; at < problem_.headDim; ++at)
      sum = {sum.value + left[at] * right[at], sum.tolerance + std::abs(left[at] * right[at])};
    return sum;
  }

  void addScaled(Expected *sums, Expected factor, const double *vector) const {
    for (int64_t at = 0; at < problem_.headDim; ++at)
      sums[at] = {sums[at].value + factor.value * vector[at],
                  sums[at].tolerance + factor.tolerance * std::abs(vector[at])};
  }

  Softmax softmaxOf(int64_t query) const {
    const int64_t row = query / problem_.heads, headDim = problem_.headDim;
    const int64_t kvHead = query % problem_.heads / (problem_.heads / problem_.kvHeads);
    const int64_t seen =
        std::min(positions_[row] + int64_t{1}, problem_.window > 0 ? problem_.window : kUnbounded);
    const double cap = problem_.softCap;
    Softmax softmax;
    double total = problem_.scores.sinks ? std::exp(sinks_[query % problem_.heads]) : 0,
           largest = 0;
    for (int64_t keyRow = row + 1 - seen; keyRow <= row; ++keyRow) {
      const int64_t offset = (keyRow * problem_.kvHeads + kvHead) * headDim;
      const auto [sum, magnitudes] = dot(&query_[query * headDim], &key_[offset]);
      double score = cap > 0 ? cap * std::tanh(sum * problem_.scale / cap) : sum * problem_.scale;
      if (!problem_.scores.code.empty())
        score = testScore(score, positions_[row], positions_[keyRow], gainOf(query));
      const unsigned stream = seeds_.empty() ? 0 : dropoutStream(static_cast<float>(seeds_[query]));
      softmax.keys.push_back(
          {offset, score, dropoutFactor(stream, positions_[keyRow], problem_.dropout)});
      total += std::exp(score);
      largest = std::max(largest, magnitudes * problem_.scale);
    }
    softmax.logSum = std::log(total);
    softmax.error = 2 * summationError(headDim) * (largest + cap) + summationError(seen);
    return softmax;
  }

  /// The scalar whose gradient in the output is outputGradient_.
  double loss() const {
    double sum = 0;
    for (int64_t query = 0; query < starts_.back() * problem_.heads; ++query) {
      const Softmax softmax = softmaxOf(query);
      for (const Softmax::Key &key : softmax.keys)
        sum += softmax.chanceOf(key) * key.dropout *
               dot(&outputGradient_[query * problem_.headDim], &value_[key.offset]).value;
    }
    return sum;
  }

  /// A kernel may round the probabilities and the scores' gradient to the activations' type.
  void addToReference(int64_t query) {
    const int64_t first = query * problem_.headDim;
    const Softmax softmax = softmaxOf(query);
    const double rounding = roundingError(narrow_), dotError = summationError(problem_.headDim);
    const double relative =
        softmax.error + 2 * rounding + summationError(problem_.maxContext * problem_.heads);
    logSumExp_[query] = {softmax.logSum, softmax.error + rounding};
    for (const Softmax::Key &key : softmax.keys) {
      const double weight = softmax.chanceOf(key) * key.dropout;
      const Expected chance{weight, weight * relative};
      addScaled(&output_[first], chance, &value_[key.offset]);
      addScaled(&valueGradient_[key.offset], chance, &outputGradient_[first]);
    }
    const Numbers output = valuesOf({&output_[first], &output_[first] + problem_.headDim});
    const Expected mean = dot(&outputGradient_[first], output.data());
    for (const Softmax::Key &key : softmax.keys) {
      const Expected kept = dot(&outputGradient_[first], &value_[key.offset]);
      const Expected gain{kept.value * key.dropout, kept.tolerance * key.dropout};
      const double factor = softmax.chanceOf(key) * problem_.scale * gainOf(query);
      const double unit = problem_.softCap > 0 ? key.score / problem_.softCap : 0;
      const Expected slope{factor * (gain.value - mean.value) * (1 - unit * unit),
                           factor * (std::abs(gain.value - mean.value) * relative +
                                     dotError * gain.tolerance +
                                     (dotError + rounding) * mean.tolerance)};
      addScaled(&queryGradient_[first], slope, &key_[key.offset]);
      addScaled(&keyGradient_[key.offset], slope, &query_[first]);
    }
  }

  /// Against the reference everywhere and, in a small batch, against the loss's own slope.
  void checkGradient(const char *name, const Operand &result, std::vector<Expected> expected,
                     Numbers &variables) {
    const Numbers actual = decode(result.bytes, narrow_);
    for (Expected &each : expected) // Storing it rounds it once.
      each.tolerance += roundingError(narrow_) * std::abs(each.value);
    ASSERT_TRUE(allWithin(actual, expected, std::ssize(actual) / std::ssize(positions_))) << name;
    if (positions_.size() > 48)
      return;
    for (const size_t at : {variables.size() / 7, variables.size() / 3, variables.size() * 3 / 5})
      EXPECT_NEAR(actual[at], slopeIn(variables[at], [&] { return loss(); }),
                  expected[at].tolerance + kSlopeError)
          << name;
  }

  /// Calls `visit(0 to 2 for the query to the value, its element, that of the shared array)`.
  void forEachSharedElement(const Problem::Columns &columns, const auto &visit) const {
    const int64_t firsts[] = {columns.query, columns.key, columns.value};
    for (int side = 0; side < 3; ++side) {
      const int64_t width = (side == 0 ? problem_.heads : problem_.kvHeads) * problem_.headDim;
      for (int64_t at = 0; at < std::ssize(positions_) * width; ++at)
        visit(side, at, at / width * columns.rowWidth + firsts[side] + at % width);
    }
  }

  void separateGradients(std::vector<Operand> &operands) const {
    const Numbers joined = decode(operands[Problem::kQueryGradient].bytes, narrow_);
    Numbers sides[3];
    forEachSharedElement(problem_.gradients,
                         [&](int side, int64_t, int64_t at) { sides[side].push_back(joined[at]); });
    for (int side = 0; side < 3; ++side)
      operands[Problem::kQueryGradient + side] = Operand::input(sides[side], narrow_);
  }

  std::vector<Operand> inputs() const {
    if (problem_.inputs.rowWidth == 0)
      return {Operand::input(query_, narrow_), Operand::input(key_, narrow_),
              Operand::input(value_, narrow_), Operand::input(positions_), Operand::input(starts_)};
    Numbers joined(positions_.size() * problem_.inputs.rowWidth, NAN);
    const Numbers *sides[] = {&query_, &key_, &value_};
    forEachSharedElement(problem_.inputs, [&](int side, int64_t from, int64_t to) {
      joined[to] = (*sides[side])[from];
    });
    return {Operand::input(joined, narrow_), Operand::alias(Problem::kQuery),
            Operand::alias(Problem::kQuery), Operand::input(positions_), Operand::input(starts_)};
  }

  SymbolValues sizes() const {
    return {std::ssize(positions_), std::ssize(starts_) - 1, problem_.maxContext};
  }

  Problem problem_;
  DataType narrow_;
  std::vector<int32_t> positions_, starts_{0};
  Numbers query_, key_, value_, outputGradient_, sinks_, headValues_, seeds_;
  std::vector<Expected> output_, logSumExp_, queryGradient_, keyGradient_, valueGradient_;
};

struct AttentionCase {
  DataType type;
  int64_t heads, kvHeads, headDim;
  int64_t window = 0;
  float softCap = 0;
  Problem::Columns inputs, gradients;
  ScoreOptions scores;
  float dropout = 0;
};

void checkAttention(KernelTest &test, const AttentionCase &given,
                    const std::vector<Batch> &batches) {
  SCOPED_TRACE(fmt::format("{} heads on {} of size {}, window {}", given.heads, given.kvHeads,
                           given.headDim, given.window));
  Problem problem{.heads = given.heads,
                  .kvHeads = given.kvHeads,
                  .headDim = given.headDim,
                  .type = given.type,
                  .scale = 1.5F / std::sqrt(static_cast<float>(given.headDim)),
                  .softCap = given.softCap,
                  .window = given.window,
                  .inputs = given.inputs,
                  .gradients = given.gradients,
                  .scores = given.scores,
                  .dropout = given.dropout};
  for (const auto &[lengths, padding] : batches) {
    problem.maxRows =
        std::max(problem.maxRows, std::accumulate(lengths.begin(), lengths.end(), padding));
    problem.maxSequences = std::max(problem.maxSequences, std::ssize(lengths) + padding);
    problem.maxContext = std::max<int64_t>(problem.maxContext, std::ranges::max(lengths));
  }
  std::vector<PackedAttentionData> data;
  data.reserve(batches.size());
  for (const Batch &batch : batches)
    data.emplace_back(test, problem, batch);

  ASSERT_TRUE(succeeded(test.plan(problem)));
  for (const PackedAttentionData &batch : data)
    batch.checkForward(test);
  problem.backward = true;
  ASSERT_TRUE(succeeded(test.plan(problem)));
  for (PackedAttentionData &batch : data)
    batch.checkBackward(test);
}

TEST_P(KernelTest, PackedAttentionWithSharedHeadsAndPadding) {
  checkAttention(*this, {BF16, 4, 2, 64}, {{{1, 17, 5}, 3}, {{70, 9}}});
}

TEST_P(KernelTest, PackedAttentionWithAWindowAndASoftCap) {
  checkAttention(*this, {BF16, 2, 1, 128, 11, 2}, {{{20, 2}, 1}, {{81}}});
}

TEST_P(KernelTest, PackedAttentionInF32) {
  checkAttention(*this, {F32, 2, 2, 16}, {{{1}}, {{7, 33}, 2}, {{66}}});
}

TEST_P(KernelTest, PackedAttentionWithAnOddHeadSize) {
  checkAttention(*this, {F32, 3, 1, 21, 5, 2}, {{{13, 1, 20}, 2}});
  checkAttention(*this, {BF16, 2, 1, 21}, {{{19, 4}, 1}});
}

TEST_P(KernelTest, PackedAttentionOfWideHeadsInBf16) {
  checkAttention(*this, {BF16, 2, 1, 256}, {{{67, 3}, 1}});
}

TEST_P(KernelTest, PackedAttentionOfHeadsTooWideForAWarp) {
  checkAttention(*this, {BF16, 2, 1, 512}, {{{35, 3}, 1}});
}

TEST_P(KernelTest, PackedAttentionWithSinksAndAFunctionOfItsScores) {
  for (const DataType type : {BF16, F32})
    checkAttention(*this,
                   {.type = type,
                    .heads = 6,
                    .kvHeads = 2,
                    .headDim = 16,
                    .window = 50,
                    .scores = testScoreOptions(onCuda())},
                   {{{1, 17, 5}, 3}, {{70, 9}}});
}

TEST_P(KernelTest, PackedAttentionWithDropout) {
  for (const auto &[type, headDim] : {std::pair(BF16, 64), {BF16, 21}, {BF16, 256}, {F32, 16}})
    checkAttention(*this,
                   {.type = type, .heads = 4, .kvHeads = 2, .headDim = headDim, .dropout = 0.3F},
                   {{{1, 17, 5}, 3}, {{70, 9}}});
  checkAttention(*this,
                 {.type = BF16,
                  .heads = 2,
                  .kvHeads = 1,
                  .headDim = 16,
                  .window = 50,
                  .scores = testScoreOptions(onCuda()),
                  .dropout = 0.1F},
                 {{{140, 9}}});
}

TEST(AttentionDropout, DropsAtItsRateAndIndependentlyOfItsNeighbours) {
  constexpr int kSide = 1000;
  constexpr float kRate = 0.2F;
  const auto dropped = [](int seed, int position) {
    return dropoutFactor(dropoutStream(static_cast<float>(seed)), position, kRate) == 0;
  };
  double all = 0, withNextKey = 0, withNextQuery = 0;
  for (int seed = 1; seed <= kSide; ++seed)
    for (int position = 0; position < kSide; ++position)
      if (dropped(seed, position)) {
        ++all;
        withNextKey += dropped(seed, position + 1);
        withNextQuery += dropped(seed + 1, position);
      }
  // Five standard errors of each share.
  EXPECT_NEAR(all / (kSide * kSide), kRate, 0.002);
  EXPECT_NEAR(withNextKey / all, kRate, 0.0045);
  EXPECT_NEAR(withNextQuery / all, kRate, 0.0045);
}

TEST_P(KernelTest, PackedAttentionOfLongSequencesWithAPaddedHead) {
  for (const int64_t window : {0, 100})
    checkAttention(*this, {BF16, 3, 1, 24, window}, {{{33, 200}, 2}});
}

TEST_P(KernelTest, PackedAttentionOfSlicesOfOneArray) {
  if (!onCuda())
    GTEST_SKIP() << "only CUDA's kernels take slices";
  checkAttention(*this, {BF16, 2, 2, 16, 0, 0, {104, 8, 40, 72}, {96, 64, 0, 32}}, {{{19, 4}, 1}});
  checkAttention(*this, {BF16, 2, 1, 16, 0, 0, {64, 32, 0, 16}, {64, 0, 32, 48}}, {{{19, 4}, 1}});
  checkAttention(*this, {F32, 2, 1, 8, 0, 0, {40, 0, 32, 16}, {32, 16, 8, 0}}, {{{19, 4}, 1}});
}

TEST_P(HopperKernelTest, PackedAttentionOfSlicesOfOneArray) {
  checkAttention(*this, {BF16, 2, 2, 64, 0, 0, {392, 8, 136, 264}, {384, 256, 0, 128}},
                 {{{140, 3}, 1}});
}

TEST_P(HopperKernelTest, PackedAttentionWithSharedHeadsAWindowAndASoftCap) {
  checkAttention(*this, {BF16, 3, 1, 128, 11, 2}, {{{20, 2}, 1}, {{81}}});
}

TEST_P(HopperKernelTest, PackedAttentionOfWideHeads) {
  checkAttention(*this, {BF16, 2, 1, 256}, {{{67, 3}, 1}});
}

TEST_P(CpuKernelTest, PackedAttentionAroundEveryTileOfTokens) {
  for (const int64_t window : {0, 1, 64, 70})
    checkAttention(*this, {F32, 3, 1, 8, window}, {{{47, 48, 49, 63, 64, 65, 2}, 5}, {{280}, 1}});
}

TEST_P(CpuKernelTest, PackedAttentionAroundEveryTileOfAHead) {
  for (const int64_t headDim : {1, 63, 65, 80, 512})
    checkAttention(*this, {F32, 2, 2, headDim}, {{{66, 3}}});
}

} // namespace
} // namespace llmc::test
