#include "test/kernels/Harness.h"

#include "kernels/abi/Step.h"
#include "test/kernels/TestScores.h"

#include <cfloat>

namespace llmc::test {
namespace {

using enum DataType;

struct Sequence {
  int32_t cached, fresh; ///< Tokens from earlier steps, and from this one.
};

struct Step {
  std::vector<Sequence> sequences;
  int64_t padding = 0; ///< Rows, and as many empty sequences.
  bool picksAll = false;
};

constexpr int64_t kMaxRows = 160;

/// A step's operands. Batch slots and pages are shuffled, and every slot without a token holds NaN.
class AttentionData {
public:
  AttentionData(KernelTest &test, const AttentionProblem &problem, const Step &step)
      : problem_(problem), activation_(test.library().activationType(problem.factorType())),
        blockTable_(problem.maxSequences * problem.pagesPerBatchSlot, 0) {
    int64_t pageCount = 1;
    for (const auto [cached, fresh] : step.sequences)
      pageCount += ceilDiv(cached + fresh, kPageSize);
    std::vector<int32_t> freePages = shuffledRange(test, 1, pageCount);
    const std::vector<int32_t> batchSlots = shuffledRange(test, 0, problem.maxSequences);
    keys_.assign(pageCount * problem.kvHeads * kPageSize * problem.headDim, NAN);
    values_ = keys_;
    if (isQuantized(problem.cacheType))
      keyCodes_ = valueCodes_ = std::string(std::ssize(keys_) / problem.headDim *
                                                cachedHeadBytes(problem.cacheType, problem.headDim),
                                            '\xff');

    for (size_t index = 0; index < step.sequences.size(); ++index) {
      const auto [cached, fresh] = step.sequences[index];
      for (int32_t position = 0; position < cached + fresh; ++position) {
        if (position % kPageSize == 0) {
          blockTable_[batchSlots[index] * problem.pagesPerBatchSlot + position / kPageSize] =
              freePages.back();
          freePages.pop_back();
        }
        cacheToken(test, batchSlots[index], position);
        if (position >= cached) {
          positions_.push_back(position);
          batchSlots_.push_back(batchSlots[index]);
        }
      }
      starts_.push_back(starts_.back() + fresh);
    }
    positions_.resize(positions_.size() + step.padding, 0);
    batchSlots_.resize(positions_.size(), -1);
    starts_.resize(starts_.size() + step.padding, starts_.back());
    // Picks are each sequence's last token or all, and padding takes the first row.
    for (int32_t row = 0; row < std::ssize(positions_); ++row)
      if (!problem.picked || std::ranges::count(starts_, row + 1) > 0 ||
          (step.picksAll && row < starts_.back()))
        tokens_.push_back(row);
    tokens_.resize(tokens_.size() + (problem.picked ? step.padding : 0), 0);
    query_ = randomNumbers(test.random(), std::ssize(tokens_) * problem.heads * problem.headDim,
                           activation_);
    if (problem.scores.sinks) {
      sinks_ = randomNumbers(test.random(), problem.heads, F32, 2, 2);
      headValues_ = randomNumbers(test.random(), problem.heads, F32, 0.15, 0.5);
    }
  }

  SymbolValues sizes() const {
    const int32_t last = *std::max_element(positions_.begin(), positions_.end());
    return {std::ssize(tokens_), std::ssize(starts_) - 1,
            std::min(roundUp(last + 1, 64), problem_.maxContext)};
  }

  std::vector<Operand> operands() const {
    const auto cache = [&](const Numbers &numbers, const std::string &codes) {
      return codes.empty() ? Operand::input(numbers, problem_.cacheType) : Operand{codes};
    };
    std::vector<Operand> all = {Operand::input(query_, activation_),
                                cache(keys_, keyCodes_),
                                cache(values_, valueCodes_),
                                Operand::input(positions_),
                                Operand::input(batchSlots_),
                                Operand::input(problem_.picked ? tokens_ : starts_),
                                Operand::input(blockTable_),
                                Operand::output(std::ssize(query_) * byteSize(activation_))};
    if (problem_.scores.sinks)
      all.insert(all.end(), {Operand::input(sinks_, F32), Operand::input(headValues_, F32)});
    return all;
  }

  testing::AssertionResult matches(const Operand &output) const {
    std::vector<Expected> expected;
    for (int64_t row = 0; row < std::ssize(tokens_); ++row)
      for (int64_t head = 0; head < problem_.heads; ++head) {
        const auto part = batchSlots_[tokens_[row]] < 0
                              ? std::vector(problem_.headDim, Expected{0, DBL_MAX})
                              : attend(row, head);
        expected.insert(expected.end(), part.begin(), part.end());
      }
    return allWithin(decode(output.bytes, activation_), expected,
                     problem_.heads * problem_.headDim);
  }

private:
  static std::vector<int32_t> shuffledRange(KernelTest &test, int32_t begin, int64_t end) {
    std::vector<int32_t> range(end - begin);
    std::iota(range.begin(), range.end(), begin);
    std::shuffle(range.begin(), range.end(), test.random());
    return range;
  }

  int64_t offsetOf(int32_t batchSlot, int64_t kvHead, int64_t position) const {
    const int64_t page = blockTable_[batchSlot * problem_.pagesPerBatchSlot + position / kPageSize];
    return ((page * problem_.kvHeads + kvHead) * kPageSize + position % kPageSize) *
           problem_.headDim;
  }

  void cacheToken(KernelTest &test, int32_t batchSlot, int32_t position) {
    for (int64_t kvHead = 0; kvHead < problem_.kvHeads; ++kvHead)
      for (Numbers *cache : {&keys_, &values_}) {
        const int64_t offset = offsetOf(batchSlot, kvHead, position);
        const Numbers row =
            isQuantized(problem_.cacheType)
                ? drawCodes(test, cache == &keys_ ? keyCodes_ : valueCodes_,
                            offset / problem_.headDim)
                : randomNumbers(test.random(), problem_.headDim, problem_.cacheType);
        std::copy(row.begin(), row.end(), cache->begin() + offset);
      }
  }

  /// Gives one of the cache's heads any finite codes, and returns what they are as activations.
  Numbers drawCodes(KernelTest &test, std::string &cache, int64_t head) const {
    const int64_t headDim = problem_.headDim, slot = head % kPageSize;
    const int64_t page = (head - slot) * (headDim + 2);
    const Numbers scale = randomNumbers(test.random(), 1, BF16, 0.003, 0.012);
    cache.replace(page + kPageSize * headDim + 2 * slot, 2, encode(scale, BF16));
    Numbers row;
    for (int64_t at = 0; at < headDim; ++at) {
      const bool integer = problem_.cacheType == I8, negative = test.random()() % 2 == 1;
      const int code = static_cast<int>(test.random()() % (integer ? 128 : 127));
      const double size = integer || code < 8 ? std::ldexp(code, integer ? 0 : -9)
                                              : std::ldexp(8 + code % 8, code / 8 - 10);
      cache[page + slot * headDim + at] = static_cast<char>(!negative ? code
                                                            : integer ? -code
                                                                      : code + 128);
      row.push_back((negative ? -size : size) * scale[0]);
    }
    return decode(encode(row, activation_), activation_);
  }

  Expected score(const double *query, const double *key) const {
    double sum = 0, magnitudes = 0;
    for (int64_t at = 0; at < problem_.headDim; ++at) {
      sum += query[at] * key[at];
      magnitudes += __builtin_fabs(query[at] * key[at]);
    }
    Expected result{sum * problem_.scale,
                    summationError(problem_.headDim) * magnitudes * problem_.scale};
    if (const double cap = problem_.softCap; cap != 0) {
      result.value = cap * std::tanh(result.value / cap);
      // With 16-bit results, a tanh as coarse as f16 is good enough.
      result.tolerance += cap * (activation_ == F32 ? 8 * roundingError(F32) : roundingError(F16));
    }
    return result;
  }

  std::vector<Expected> attend(int64_t row, int64_t head) const {
    const int64_t headDim = problem_.headDim, kvHead = head / (problem_.heads / problem_.kvHeads);
    const int32_t batchSlot = batchSlots_[tokens_[row]];
    const int64_t end = positions_[tokens_[row]] + 1;
    const int64_t first = problem_.window > 0 ? std::max<int64_t>(end - problem_.window, 0) : 0;
    std::vector<Expected> scores;
    double total = problem_.scores.sinks ? std::exp(sinks_[head]) : 0, scoreError = 0;
    for (int64_t position = first; position < end; ++position) {
      scores.push_back(score(&query_[(row * problem_.heads + head) * headDim],
                             &keys_[offsetOf(batchSlot, kvHead, position)]));
      if (!problem_.scores.code.empty())
        scores.back().value = testScore(scores.back().value, end - 1, position, headValues_[head]);
      total += std::exp(scores.back().value);
      scoreError = std::max(scoreError, scores.back().tolerance);
    }

    // A weight carries its score's error and the total's. It may then be rounded for the second
    // matmul, the total may be of rounded weights, and the result is rounded too.
    const double error =
        2 * (scoreError + summationError(end - first)) + 3 * roundingError(activation_);
    std::vector<Expected> result(headDim);
    Expected *sums = result.data();
    for (int64_t position = first; position < end; ++position) {
      const double weight = std::exp(scores[position - first].value) / total;
      const double *value = &values_[offsetOf(batchSlot, kvHead, position)];
      for (int64_t at = 0; at < headDim; ++at) {
        sums[at].value += weight * value[at];
        sums[at].tolerance += error * weight * __builtin_fabs(value[at]);
      }
    }
    return result;
  }

  const AttentionProblem &problem_;
  DataType activation_;
  Numbers query_, keys_, values_, sinks_, headValues_;
  std::string keyCodes_, valueCodes_; ///< The bytes of an 8-bit cache.
  std::vector<int32_t> positions_, batchSlots_, starts_{0}, blockTable_;
  std::vector<int32_t> tokens_; ///< For each query, its row in the first two.
};

struct AttentionCase {
  DataType cacheType;
  int64_t heads, kvHeads, headDim;
  int64_t window = 0;
  float softCap = 0;
  int64_t maxContext = 208;
  int64_t batchSlots = 16;
  ScoreOptions scores;
  bool picked = false;
  DataType modelType = BF16; ///< Beside an 8-bit cache.
};

/// A step of single tokens is run both as decoding and as prefill.
void checkAttention(KernelTest &test, const AttentionCase &given, const std::vector<Step> &steps) {
  SCOPED_TRACE(fmt::format("{}, {} heads on {} of size {}, window {}", nameOf(given.cacheType),
                           given.heads, given.kvHeads, given.headDim, given.window));
  const AttentionProblem problem{.maxRows = kMaxRows,
                                 .maxSequences = given.batchSlots,
                                 .maxContext = given.maxContext,
                                 .pagesPerBatchSlot = ceilDiv(given.maxContext, kPageSize),
                                 .heads = given.heads,
                                 .kvHeads = given.kvHeads,
                                 .headDim = given.headDim,
                                 .cacheType = given.cacheType,
                                 // Twice the usual: a few keys stand out, and scores reach the cap.
                                 .scale = 2 / std::sqrt(static_cast<float>(given.headDim)),
                                 .softCap = given.softCap,
                                 .window = given.window,
                                 .scores = given.scores,
                                 .picked = given.picked,
                                 .widenedType = test.library().activationType(given.modelType)};
  ASSERT_TRUE(succeeded(test.plan(problem)));

  for (size_t index = 0; index < steps.size(); ++index) {
    const AttentionData data(test, problem, steps[index]);
    const SymbolValues sizes = data.sizes();
    for (const bool decoding : {true, false}) {
      const bool sameVariant =
          &test.routine().select(sizes.rows, true) == &test.routine().select(sizes.rows, false);
      if (decoding && (sizes.rows != sizes.sequences || sameVariant))
        continue;
      SCOPED_TRACE(fmt::format("step {} as {}", index, decoding ? "decoding" : "prefill"));
      std::vector<Operand> operands = data.operands();
      ASSERT_TRUE(succeeded(test.run(operands, sizes, decoding)));
      ASSERT_TRUE(data.matches(operands[AttentionProblem::kOutput]));
    }
  }
}

const Step kFirstToken{{{0, 1}}};
const Step kOneDecoding{{{200, 1}}};
const Step kDecodingAroundPages{{{15, 1}, {16, 1}, {0, 1}, {14, 1}, {64, 1}}, 2};
const Step kPrefillAroundTiles{{{0, 65}, {0, 15}, {0, 17}}, 3};
const Step kChunksOnContext{{{21, 34}, {70, 1}, {16, 3}}, 1};

TEST_P(KernelTest, AttentionWithGroupsOfThreeAtHeadSize64) {
  checkAttention(
      *this, {BF16, 6, 2, 64},
      {kFirstToken, kOneDecoding, kDecodingAroundPages, kPrefillAroundTiles, kChunksOnContext});
}

TEST_P(KernelTest, AttentionInAWindowAtHeadSize128) {
  checkAttention(*this, {F16, 2, 1, 128, 21},
                 {kOneDecoding, kDecodingAroundPages, kPrefillAroundTiles, kChunksOnContext});
}

TEST_P(KernelTest, AttentionWithASoftCapAtHeadSize256) {
  checkAttention(*this, {BF16, 2, 1, 256, 0, 1.5}, {kDecodingAroundPages, kChunksOnContext});
}

TEST_P(KernelTest, AttentionInF32WithAWindowAndASoftCap) {
  checkAttention(
      *this, {F32, 2, 2, 16, 5, 2},
      {kFirstToken, kOneDecoding, kDecodingAroundPages, kPrefillAroundTiles, kChunksOnContext});
}

TEST_P(KernelTest, AttentionAtAnOddHeadSizeWithALargeGroup) {
  checkAttention(*this, {BF16, 9, 1, 21}, {kOneDecoding, kDecodingAroundPages, kChunksOnContext});
}

TEST_P(KernelTest, AttentionAtAPaddedHeadSizeWithALargeGroupAndALongWindow) {
  checkAttention(*this, {BF16, 11, 1, 72, 150}, {kOneDecoding, {{{160, 14}, {150, 33}}}});
}

TEST_P(KernelTest, AttentionAtTheLargestHeadSize) {
  checkAttention(*this, {F16, 5, 1, kMaxHeadDim}, {{{{70, 1}}}, {{{15, 3}}, 1}});
}

TEST_P(KernelTest, AttentionWithRowsForEveryMultiprocessor) {
  checkAttention(*this, {BF16, 100, 100, 8}, {{{{140, 1}, {3, 1}, {0, 1}}, 3}});
}

TEST_P(KernelTest, AttentionSplitsALongContext) {
  checkAttention(*this, {BF16, 4, 1, 16, 0, 0, 1100},
                 {{{{1099, 1}}}, {{{3, 1}, {700, 1}}, 1}, {{{600, 5}}}});
}

TEST_P(KernelTest, AttentionSharesSplitsAmongLongAndShortSequences) {
  // The first three decode beside a prompt, and the padding is short or long.
  const std::vector<Sequence> mixed = {{1500, 1}, {150, 1}, {690, 8}, {300, 9}, {0, 40}};
  for (const DataType type : {BF16, F32})
    checkAttention(*this, {type, 2, 1, 8, 0, 0, 3200},
                   {{{{3100, 1}, {150, 1}, {2, 1}, {2400, 1}}, 1}, {mixed, 2}, {{{1100, 7}}, 33}});
}

/// So many heads leave a budget of 33 splits, and these sequences could use 50.
TEST_P(KernelTest, AttentionKeepsWithinItsBudgetOfSplits) {
  checkAttention(*this, {BF16, 32, 32, 8, 0, 0, 1504},
                 {{{{1500, 1}, {700, 1}, {150, 1}, {700, 1}}}, {{{800, 3}, {0, 9}, {690, 1}}, 1}});
}

TEST_P(KernelTest, AttentionOfMoreSequencesThanABlockHasThreads) {
  Step step{.padding = 2};
  for (int32_t index = 0; index < 140; ++index)
    step.sequences.push_back({index % 46 == 0 ? 200 : index % 5, 1});
  checkAttention(*this,
                 {.cacheType = BF16, .heads = 1, .kvHeads = 1, .headDim = 8, .batchSlots = 144},
                 {step});
}

TEST_P(KernelTest, AttentionOfWideHeadsComputesTheirValuesInParts) {
  checkAttention(*this, {BF16, 3, 1, kMaxHeadDim}, {{{{0, 33}, {40, 1}}, 1}});
}

TEST_P(KernelTest, AttentionWithSinksAndAFunctionOfItsScores) {
  for (const DataType type : {BF16, F32})
    checkAttention(
        *this,
        {.cacheType = type,
         .heads = 6,
         .kvHeads = 2,
         .headDim = 16,
         .window = 700,
         .maxContext = 1104,
         .scores = testScoreOptions(onCuda())},
        {kFirstToken, {{{1099, 1}}}, kDecodingAroundPages, kPrefillAroundTiles, kChunksOnContext});
}

TEST_P(KernelTest, AttentionOfPickedTokens) {
  checkAttention(
      *this,
      {.cacheType = BF16, .heads = 4, .kvHeads = 2, .headDim = 16, .window = 40, .picked = true},
      {kOneDecoding, kPrefillAroundTiles, kChunksOnContext, {{{9, 3}, {12, 40}}, 1, true}});
}

TEST_P(KernelTest, AttentionOfAFewTokensSplitsTheirContext) {
  const Step drafts{{{420, 16}, {2, 2}, {255, 3}}, 3, true};
  checkAttention(*this, {BF16, 4, 1, 16, 0, 0, 448}, {drafts});
  checkAttention(*this,
                 {.cacheType = BF16,
                  .heads = 4,
                  .kvHeads = 2,
                  .headDim = 16,
                  .maxContext = 448,
                  .picked = true},
                 {drafts});
  // These queries take several runs.
  checkAttention(*this,
                 {.cacheType = I8,
                  .heads = 9,
                  .kvHeads = 1,
                  .headDim = 8,
                  .window = 250,
                  .maxContext = 448,
                  .scores = testScoreOptions(onCuda())},
                 {drafts, {{{100, 32}}}});
  checkAttention(*this, {BF16, 3, 1, kMaxHeadDim}, {{{{130, 2}}}});
}

TEST_P(KernelTest, AttentionToInt8Codes) {
  checkAttention(*this, {I8, 6, 2, 64}, {kOneDecoding, kDecodingAroundPages, kChunksOnContext});
}

TEST_P(KernelTest, AttentionToFp8CodesInAWindowWithSinksAtAPaddedHeadSize) {
  checkAttention(*this,
                 {.cacheType = F8,
                  .heads = 2,
                  .kvHeads = 2,
                  .headDim = 72,
                  .window = 21,
                  .scores = testScoreOptions(onCuda())},
                 {kDecodingAroundPages, kChunksOnContext});
}

TEST_P(KernelTest, AttentionToCodesAtAnOddHeadSizeInF32) {
  checkAttention(*this,
                 {.cacheType = F8, .heads = 4, .kvHeads = 2, .headDim = 21, .modelType = F32},
                 {kOneDecoding, kChunksOnContext});
}

TEST_P(KernelTest, AttentionToCodesAtTheLargestHeadSize) {
  checkAttention(
      *this, {.cacheType = I8, .heads = 1, .kvHeads = 1, .headDim = kMaxHeadDim, .modelType = F16},
      {{{{0, 33}, {17, 1}}, 1}});
}

TEST_P(HopperKernelTest, PrefillFromCodes) {
  checkAttention(*this, {I8, 3, 1, 64}, {kChunksOnContext});
}

TEST_P(HopperKernelTest, PrefillWithSinksAndAFunctionOfItsScores) {
  checkAttention(*this,
                 {.cacheType = BF16,
                  .heads = 3,
                  .kvHeads = 1,
                  .headDim = 64,
                  .scores = testScoreOptions(true)},
                 {kChunksOnContext});
}

TEST_P(HopperKernelTest, Prefill) {
  checkAttention(*this, {BF16, 6, 2, 64}, {kPrefillAroundTiles, kChunksOnContext});
  checkAttention(*this, {F16, 2, 1, 128, 21}, {kPrefillAroundTiles, kChunksOnContext});
}

TEST_P(CpuKernelTest, AttentionAtEveryKindOfHeadSize) {
  for (const int64_t headDim : {1, 3, 8, 31, 32, 33, 80, 512})
    for (const DataType type : {F32, BF16, F16, I8, F8})
      checkAttention(*this, {type, 2, 1, headDim}, {{{{70, 1}}}, {{{3, 9}, {17, 1}}, 1}});
}

TEST_P(CpuKernelTest, AttentionAtEveryKindOfGroup) {
  for (const int64_t group : {1, 2, 3, 4, 5, 8, 16, 64, 71, 130})
    checkAttention(*this, {BF16, 2 * group, 2, 8}, {{{{66, 1}}}, {{{3, 2}, {0, 5}}, 1}});
}

TEST_P(CpuKernelTest, AttentionOfEveryShortRun) {
  for (int32_t fresh = 1; fresh <= 16; ++fresh) {
    const std::vector<Step> steps = {{{{190 + fresh, fresh}}, 0, true},
                                     {{{5, fresh}, {300, 17 - fresh}}, 1, true}};
    checkAttention(*this, {BF16, 9, 3, 16, 0, 0, 320}, steps);
    checkAttention(*this, {F16, 4, 4, 5, 70, 0, 320, 3, testScoreOptions(false)}, steps);
    checkAttention(*this, {I8, 10, 2, 8, 250, 3, 320, 3, {}, true}, steps);
  }
}

TEST_P(CpuKernelTest, AttentionSplitsTheContextOfATile) {
  for (const int64_t window : {0, 300})
    checkAttention(*this, {BF16, 8, 1, 20, window, 0, 832, 1, testScoreOptions(false)},
                   {{{{810, 6}}}, {{{800, 16}}}});
}

TEST_P(CpuKernelTest, AttentionAtEveryKindOfWindow) {
  for (const int64_t window : {1, 2, 15, 16, 17, 48, 64, 65, 1000})
    for (const DataType type : {F16, I8})
      checkAttention(*this, {type, 1, 1, 8, window}, {kOneDecoding, {{{50, 129}}}});
}

} // namespace
} // namespace llmc::test
