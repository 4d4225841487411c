#include "test/kernels/Harness.h"

#include "kernels/abi/Random.h"
#include "kernels/abi/Step.h"

#include <deque>
#include <numbers>

namespace llmc::test {
namespace {

constexpr double kRemoved = -std::numeric_limits<double>::infinity();
constexpr int64_t kMaxRows = 20;
/// The tests for every target share one vocabulary, and so one CUDA source. It is odd.
constexpr int64_t kVocabulary = 1237;

struct Filters {
  float temperature = 1;
  int topK = 0;
  float topP = 1, minP = 0, penalty = 1;
  int minKept = 1;
};

struct Row {
  Numbers logits;
  SamplingSettings settings;
  std::set<int> seen, banned;
  std::vector<TokenBias> biases;
};

Numbers probabilities(const Numbers &scores) {
  const double top = *std::max_element(scores.begin(), scores.end());
  Numbers result;
  for (const double score : scores)
    result.push_back(std::exp(score - top));
  const double total = std::accumulate(result.begin(), result.end(), 0.0);
  for (double &probability : result)
    probability /= total;
  return result;
}

/// transformers' processors, one after another on sorted scores.
Numbers filteredScores(const Row &row) {
  const SamplingSettings &settings = row.settings;
  Numbers scores = row.logits;
  if (settings.candidates > 0) {
    scores = probabilities(scores);
    for (double &score : scores)
      score = std::log(score);
  }
  for (const auto [token, bias] : row.biases)
    scores[token] += bias;
  for (const int token : row.seen)
    scores[token] *=
        scores[token] < 0 ? settings.repetitionPenalty : 1.0 / settings.repetitionPenalty;
  for (const int token : row.banned)
    scores[token] = kRemoved;
  if (settings.temperature == 0)
    return scores;
  for (double &score : scores)
    score /= settings.temperature;

  Numbers sorted = scores;
  std::sort(sorted.begin(), sorted.end(), std::greater());
  const auto keepFirst = [&](size_t count) {
    const double least =
        sorted[std::min(std::max<size_t>(count, settings.minKept), sorted.size()) - 1];
    std::erase_if(sorted, [&](double score) { return score < least; });
  };
  if (settings.topK > 0)
    keepFirst(settings.topK);
  if (settings.topP < 1) {
    const Numbers likelihoods = probabilities(sorted);
    size_t count = 0;
    for (double mass = 0; count < sorted.size() && mass < settings.topP; ++count)
      mass += likelihoods[count];
    keepFirst(count);
  }
  keepFirst(std::count_if(sorted.begin(), sorted.end(), [&](double score) {
    return std::exp(score - sorted[0]) >= settings.minP;
  }));
  std::replace_if(
      scores.begin(), scores.end(), [&](double score) { return score < sorted.back(); }, kRemoved);
  return scores;
}

struct Ranked {
  int token;
  double score, key;
};

/// The kept tokens, by descending key and then by token.
std::vector<Ranked> ranking(const Row &row) {
  const SamplingSettings &settings = row.settings;
  const Numbers scores = filteredScores(row);
  std::vector<Ranked> ranked;
  for (int token = 0; token < std::ssize(scores); ++token) {
    const double noise =
        settings.temperature == 0 ? 0 : gumbelNoise(settings.stream, settings.draw, token);
    if (scores[token] != kRemoved)
      ranked.push_back({token, scores[token], scores[token] + noise});
  }
  std::sort(ranked.begin(), ranked.end(), [](const Ranked &left, const Ranked &right) {
    return left.key != right.key ? left.key > right.key : left.token < right.token;
  });
  return ranked;
}

/// Tokens whose keys differ by no more than rounding may change places.
void expectCandidates(const Row &row, const Candidate *actual, bool hasKeys = true) {
  const std::vector<Ranked> ranked = ranking(row);
  const double temperature = row.settings.temperature == 0 ? 1 : row.settings.temperature;
  for (int place = 0; place < row.settings.candidates; ++place) {
    SCOPED_TRACE(fmt::format("place {}", place));
    const Candidate candidate = actual[place];
    if (place >= std::ssize(ranked)) {
      ASSERT_EQ(candidate.token, -1);
      continue;
    }
    const auto same = std::find_if(ranked.begin(), ranked.end(), [&](const Ranked &entry) {
      return entry.token == candidate.token;
    });
    ASSERT_TRUE(same != ranked.end()) << "the filters remove token " << candidate.token;
    const double tolerance = 2 * summationError(std::ssize(row.logits)) / temperature +
                             16 * roundingError(DataType::F32) * (std::abs(same->score) + 8);
    ASSERT_NEAR(candidate.score, same->score, tolerance);
    if (hasKeys)
      ASSERT_NEAR(candidate.key, same->key, tolerance);
    ASSERT_NEAR(same->key, ranked[place].key, 2 * tolerance);
    if (same->key == ranked[place].key)
      ASSERT_EQ(candidate.token, ranked[place].token);
    if (place > 0)
      ASSERT_LT(std::pair(-actual[place - 1].key, actual[place - 1].token),
                std::pair(-candidate.key, candidate.token));
  }
}

class Sampler {
public:
  Sampler(KernelTest &test, int64_t vocabulary, int64_t maxRows = kMaxRows)
      : test_(test), vocabulary_(vocabulary), batchSlots_(maxRows) {}

  /// Adds a row with random logits. Batch slots run against the rows, and a third of all tokens are
  /// seen.
  Row &add(const Filters &filters, int candidates = 0) {
    Row row{randomNumbers(test_.random(), vocabulary_, DataType::F32, 3),
            {.stream = uint64_t{test_.random()()} << 32 | test_.random()(),
             .draw = static_cast<int>(test_.random()() % 1000),
             .batchSlot = static_cast<int>(batchSlots_ - 1 - rows_.size()),
             .temperature = filters.temperature,
             .topK = filters.topK,
             .topP = filters.topP,
             .minP = filters.minP,
             .repetitionPenalty = filters.penalty,
             .candidates = candidates,
             .minKept = filters.minKept}};
    for (int token = 0; token < vocabulary_; ++token)
      if (test_.random()() % 3 == 0)
        row.seen.insert(token);
    return rows_.emplace_back(std::move(row));
  }

  /// Forbids the last row its likeliest token, and half of the others.
  void ban() {
    Row &row = rows_.back();
    row.settings.bans = static_cast<int>(batchSlots_) + row.settings.batchSlot;
    row.banned.insert(std::ranges::max_element(row.logits) - row.logits.begin());
    for (int token = 0; token < vocabulary_; token += 2)
      row.banned.insert(token);
  }

  Status run() {
    const int64_t rows = std::ssize(rows_);
    Numbers logits;
    std::vector<SamplingSettings> settings;
    int biasWord = static_cast<int>(2 * batchSlots_ * ceilDiv(vocabulary_, 32));
    for (const Row &row : rows_) {
      logits.insert(logits.end(), row.logits.begin(), row.logits.end());
      settings.push_back(row.settings);
      settings.back().biases = biasWord;
      settings.back().biasCount = static_cast<int>(row.biases.size());
      biasWord += 2 * settings.back().biasCount;
    }
    operands_ = {Operand::updated(Operand::input(logits, DataType::F32)),
                 Operand::input(settings),
                 Operand::updated(Operand::input(seenBits())),
                 Operand::output(batchSlots_ * 4),
                 Operand::output(rows * 4),
                 Operand::output(rows * kMaxCandidates * sizeof(Candidate))};
    LLMC_TRY(test_.plan(SamplingProblem{batchSlots_, vocabulary_}));
    return test_.run(operands_, {.rows = rows, .sequences = rows});
  }

  std::vector<int32_t> picked() const { return operands_[SamplingProblem::kPicked].as<int32_t>(); }

  std::vector<int32_t> lastTokens() const {
    return operands_[SamplingProblem::kLastTokens].as<int32_t>();
  }
  int firstCandidate(size_t row) const {
    return operands_[SamplingProblem::kCandidates].as<Candidate>()[row * kMaxCandidates].token;
  }

  void check() {
    ASSERT_TRUE(succeeded(run()));
    const auto candidates = operands_[SamplingProblem::kCandidates].as<Candidate>();
    std::vector<int32_t> lastTokens(batchSlots_, -1);
    for (size_t index = 0; index < rows_.size(); ++index) {
      SCOPED_TRACE(fmt::format("row {} of a vocabulary of {}", index, vocabulary_));
      Row &row = rows_[index];
      if (row.settings.candidates > 0) {
        expectCandidates(row, &candidates[index * kMaxCandidates]);
        continue;
      }
      const bool isForced = row.settings.forcedToken > 0;
      const int token = isForced ? row.settings.forcedToken - 1 : ranking(row)[0].token;
      // They are what a greedy beam with no penalty or ban would report.
      expectCandidates(
          {row.logits, {.repetitionPenalty = 1, .candidates = row.settings.alternatives}},
          &candidates[index * kMaxCandidates + 1], /*hasKeys=*/false);
      EXPECT_EQ(picked()[index], token);
      if (row.settings.reportsLogprob) {
        const double logprob = std::log(probabilities(row.logits)[token]);
        EXPECT_EQ(candidates[index * kMaxCandidates].token, token);
        EXPECT_NEAR(candidates[index * kMaxCandidates].score, logprob,
                    2 * summationError(vocabulary_) +
                        16 * roundingError(DataType::F32) * (8 - logprob));
      }
      if (isForced)
        continue;
      if (row.settings.batchSlot >= 0)
        lastTokens[row.settings.batchSlot] = token;
      if (row.settings.repetitionPenalty != 1)
        row.seen.insert(token);
    }
    EXPECT_EQ(operands_[SamplingProblem::kLastTokens].as<int32_t>(), lastTokens);
    EXPECT_EQ(operands_[SamplingProblem::kSeenTokens].as<uint32_t>(), seenBits());
  }

private:
  std::vector<uint32_t> seenBits() const {
    const int64_t words = ceilDiv(vocabulary_, 32);
    std::vector<uint32_t> bits(2 * batchSlots_ * words);
    const auto add = [&](int64_t set, const std::set<int> &tokens) {
      for (const int token : tokens)
        bits[set * words + token / 32] |= 1U << (token % 32);
    };
    for (const Row &row : rows_) {
      if (row.settings.batchSlot >= 0)
        add(row.settings.batchSlot, row.seen);
      add(row.settings.bans, row.banned);
      for (const auto [token, bias] : row.biases)
        bits.insert(bits.end(), {static_cast<uint32_t>(token), std::bit_cast<uint32_t>(bias)});
    }
    return bits;
  }

  KernelTest &test_;
  int64_t vocabulary_, batchSlots_;
  std::deque<Row> rows_;
  std::vector<Operand> operands_;
};

/// From the fourth on, these keep so few tokens that a row of candidates shows them all.
constexpr Filters kFilters[] = {
    {},
    {.temperature = 0.6F, .penalty = 1.5},
    {.temperature = 2, .topK = 5000, .topP = 0.95F},
    {.topK = 1},
    {.temperature = 3, .topK = 50},
    {.temperature = 0.8F, .topP = 0.9F},
    {.topP = 0},
    {.temperature = 1.3F, .minP = 0.05F},
    {.minP = 1},
    {.temperature = 4, .topK = 40, .topP = 0.5F},
    {.temperature = 1.5, .topK = 100, .topP = 0.95F, .minP = 0.02F, .penalty = 1.3F},
    {.topK = 2, .minKept = 4},
    {.topP = 0.01F, .minKept = 3},
    {.minP = 0.99F, .penalty = 0.7F, .minKept = 2},
};

TEST_P(KernelTest, GreedyPicksTheLowestOfTheBestTokens) {
  Sampler sampler(*this, kVocabulary);
  sampler.add({.temperature = 0}).logits.back() = 50;
  sampler.add({.temperature = 0}).logits.front() = 50;
  sampler.add({.temperature = 0, .topK = 3, .topP = 0.1F}).settings.batchSlot = -1;
  sampler.add({.temperature = 0}).logits.assign(kVocabulary, -7);
  Row &tied = sampler.add({.temperature = 0});
  tied.logits[1100] = tied.logits[70] = tied.logits[69] = tied.logits[513] = 40;
  for (const double best : {20.0, -20.0}) {
    Row &penalized = sampler.add({.temperature = 0, .penalty = 2});
    penalized.logits.assign(kVocabulary, -100);
    penalized.logits[5] = best;
    penalized.logits[kVocabulary - 1] = best - 1;
    penalized.seen = {5, 32};
  }
  sampler.check();
}

TEST_P(KernelTest, SamplingPicksTheHighestNoisyScoreThatTheFiltersKeep) {
  Sampler sampler(*this, kVocabulary);
  for (const Filters &filters : kFilters)
    sampler.add(filters);
  sampler.check();
}

TEST_P(KernelTest, APicksLogprobIsTheModelsOwnWhateverTheFilters) {
  Sampler sampler(*this, kVocabulary);
  sampler.add({.temperature = 0, .penalty = 0.5}).settings.reportsLogprob = 1;
  sampler.ban();
  for (const Filters &filters : kFilters)
    sampler.add(filters).settings.reportsLogprob = 1;
  sampler.check();
}

TEST_P(KernelTest, AlternativesAndForcedPicksSeeTheModelsOwnLogits) {
  Sampler sampler(*this, kVocabulary);
  for (const int forced : {0, 1, int{kVocabulary}})
    for (const int alternatives : {0, 1, 20}) {
      SamplingSettings &settings = sampler.add({.topK = 5, .penalty = 1.5}).settings;
      settings.reportsLogprob = 1;
      settings.alternatives = alternatives;
      settings.forcedToken = forced;
      sampler.ban();
    }
  sampler.check();
}

TEST_P(KernelTest, BiasesComeBeforeThePenaltyAndTheFilters) {
  Sampler sampler(*this, kVocabulary);
  for (const Filters &filters : {Filters{.temperature = 0}, kFilters[1], kFilters[10]})
    for (const int stride : {1, 400}) {
      Row &row = sampler.add(filters);
      for (int token = 0; token < kVocabulary; token += stride)
        row.biases.push_back({token, static_cast<float>(15 - token % 29)});
    }
  sampler.check();
}

TEST_P(KernelTest, CandidatesShowWhatEachFilterKeeps) {
  Sampler sampler(*this, kVocabulary);
  for (const Filters &filters : kFilters)
    sampler.add(filters, kMaxCandidates);
  sampler.check();
}

TEST_P(KernelTest, CandidatesWithTiesAndImpossibleTokens) {
  Sampler sampler(*this, kVocabulary);
  sampler.add({.temperature = 0}, 1);
  sampler.add({.temperature = 0, .topK = 2, .penalty = 1.4F}, 8);
  for (const Filters &filters : {Filters{.temperature = 0}, Filters{.topK = 12}})
    for (double &logit : sampler.add(filters, 60).logits)
      logit = std::round(logit);
  for (const Filters &filters : {Filters{.temperature = 0}, Filters{.topK = 9}, Filters{}}) {
    Numbers &logits = sampler.add(filters, 6).logits;
    std::fill(logits.begin() + 1, logits.end() - 2, kRemoved);
  }
  sampler.check();
}

TEST_P(KernelTest, SamplingReportsLogitsThatAreNotFinite) {
  for (const int candidates : {0, 4}) {
    Sampler sampler(*this, kVocabulary);
    for (const Filters &filters : {Filters{.temperature = 0}, Filters{}, kFilters[10]}) {
      for (const double bad : {double{NAN}, kRemoved, -kRemoved})
        sampler.add(filters, candidates).logits.assign(kVocabulary, bad);
      sampler.add(filters, candidates).logits[77] = NAN;
      sampler.add(filters, candidates).logits[78] = -kRemoved;
      sampler.ban(); // Which must not hide it.
    }
    sampler.add({}, candidates).logits[77] = kRemoved;
    ASSERT_TRUE(succeeded(sampler.run()));
    const std::vector<int32_t> picked = sampler.picked();
    for (size_t row = 0; row < picked.size(); ++row) {
      const int token = candidates > 0 ? sampler.firstCandidate(row) : picked[row];
      EXPECT_EQ(token == kNotFinite, row + 1 < picked.size()) << row;
      if (candidates == 0) // The next step, which may be queued, looks it up.
        EXPECT_GE(sampler.lastTokens()[kMaxRows - 1 - row], 0) << row;
    }
  }
}

TEST_P(KernelTest, SamplingBansTokensBeforeItFilters) {
  Sampler sampler(*this, kVocabulary);
  for (const int candidates : {0, 6})
    for (const Filters &filters : {Filters{.temperature = 0}, Filters{.topK = 3, .penalty = 2},
                                   Filters{.topP = 0.5F}, Filters{.minP = 0.3F}}) {
      sampler.add(filters, candidates);
      sampler.ban();
      sampler.add(filters, candidates);
    }
  sampler.check();
}

TEST_P(KernelTest, SamplingKeepsThousandsOfTokens) {
  Sampler sampler(*this, 17001);
  sampler.add({.temperature = 0}).logits.back() = 50;
  sampler.add({.temperature = 5, .topK = 3000});
  sampler.add({.temperature = 5, .topP = 0.6F});
  sampler.add({.topK = 20}).logits.assign(17001, 1);
  sampler.add({.temperature = 0.7F, .topK = 50, .topP = 0.9F}, 50);
  sampler.check();
}

/// On CUDA, the nuclei lie well inside the shortlist, around its end, and far beyond it. Then
/// thousands of ties overflow it, and a flat tail that the leaders hide outweighs it.
TEST_P(KernelTest, TopPIsTheSameWhereverItsNucleusEnds) {
  constexpr int kTokens = 9001;
  Sampler sampler(*this, kTokens);
  sampler.add({.topP = 0.7F}, kMaxCandidates / 8);
  for (const float share : {0.9F, 0.95F, 0.98F, 0.9999F})
    sampler.add({.topP = share});
  sampler.add({.topP = 0.9F, .minP = 0.1F});
  for (const double tail : {0.0, -0.01}) {
    Numbers &logits = sampler.add({.topP = 0.5F}).logits;
    for (int token = 0; token < kTokens; ++token)
      logits[token] = token % 997 == 0 ? 6 : tail * (token % 251);
  }
  sampler.check();
}

TEST_P(CpuKernelTest, SamplingAroundEveryVectorSize) {
  for (const int64_t vocabulary : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33})
    for (const int candidates : {0, 10}) {
      Sampler sampler(*this, vocabulary);
      sampler.add({.temperature = 0}, candidates);
      for (const Filters &filters : kFilters)
        sampler.add(filters, candidates);
      sampler.check();
    }
}

TEST_P(CpuKernelTest, SamplingFromARealVocabulary) {
  Sampler sampler(*this, 49152);
  sampler.add({});
  sampler.add({.temperature = 0.5, .topP = 0.9F}, kMaxCandidates);
  Numbers &ascending = sampler.add({.topK = 50}, kMaxCandidates).logits;
  std::sort(ascending.begin(), ascending.end());
  sampler.check();
}

/// The tests above tie every target's pick to the noise. This shows that such picks are fair.
TEST_P(CpuKernelTest, PicksFollowTheFilteredDistribution) {
  constexpr int kDraws = 3000, kKept = 10;
  constexpr double kChiSquareLimit = 33.7; // Nine degrees of freedom pass it once in 10,000 times.
  for (const bool oneStream : {true, false}) {
    Sampler sampler(*this, 19, kDraws);
    const Filters filters{.temperature = 3, .topK = kKept};
    const Row model = sampler.add(filters);
    for (int draw = 1; draw < kDraws; ++draw) {
      Row &row = sampler.add(filters);
      row.logits = model.logits;
      row.settings.stream = oneStream ? 0 : draw;
      row.settings.draw = oneStream ? draw : 0;
    }
    ASSERT_TRUE(succeeded(sampler.run()));

    const std::vector<int32_t> picked = sampler.picked();
    const Numbers shares = probabilities(filteredScores(model));
    double chiSquare = 0;
    for (int token = 0; token < std::ssize(shares); ++token) {
      const auto count = static_cast<double>(std::count(picked.begin(), picked.end(), token));
      if (shares[token] == 0)
        EXPECT_EQ(count, 0);
      else
        chiSquare += std::pow(count - kDraws * shares[token], 2) / (kDraws * shares[token]);
    }
    EXPECT_LT(chiSquare, kChiSquareLimit);
  }
}

TEST(Noise, IsFiniteAtBothEnds) {
  EXPECT_NEAR(gumbelFromBits(0), 33 * std::log(2.0), 1e-5);
  EXPECT_NEAR(gumbelFromBits(0xffffffffU), -std::log(24 * std::log(2.0)), 1e-5);
}

TEST(Noise, IsGumbelAndUnrelatedToItsNeighbours) {
  constexpr int kCount = 50000;
  const double mean = std::numbers::egamma, variance = std::numbers::pi * std::numbers::pi / 6;
  double sum = 0, squares = 0, withToken = 0, withDraw = 0, withStream = 0;
  for (int token = 0; token < kCount; ++token) {
    const double noise = gumbelNoise(0, 0, token) - mean;
    sum += noise;
    squares += noise * noise;
    withToken += noise * (gumbelNoise(0, 0, token + 1) - mean);
    withDraw += noise * (gumbelNoise(0, 1, token) - mean);
    withStream += noise * (gumbelNoise(1, 0, token) - mean);
  }
  const double fourErrors = 4 / std::sqrt(kCount);
  EXPECT_NEAR(sum / kCount, 0, fourErrors * std::sqrt(variance));
  // The distribution's kurtosis is 5.4.
  EXPECT_NEAR(squares / kCount, variance, fourErrors * variance * std::sqrt(5.4 - 1));
  for (const double products : {withToken, withDraw, withStream})
    EXPECT_NEAR(products / kCount, 0, fourErrors * variance);
}

} // namespace
} // namespace llmc::test
