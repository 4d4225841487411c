// A request's answer depends on the request and its place alone: not on buckets, chunks,
// neighbours, drafts, prefixes, eviction, threads, replicas, or when the device does its work.
#include "runtime/drafts/DraftSources.h"
#include "test/runtime/collectives/SixRanks.h"
#include "test/runtime/engine/Harness.h"

#include <thread>

namespace llmc::test {
namespace {

constexpr int64_t kMaxLength = 72;
constexpr int64_t kMostBeams = 3;

class Dice {
public:
  explicit Dice(uint32_t seed) : random_(seed) {}
  int64_t between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }
  bool oneIn(int64_t count) { return random_() % count == 0; }
  template <typename T>
  T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

private:
  std::mt19937 random_;
};

/// On or beside the edge of a page, a bucket or the model.
int64_t edgyLength(Dice &dice) {
  const int64_t step = dice.oneOf({7, 16, 24});
  return std::clamp<int64_t>(step * dice.between(0, kMaxLength / step) + dice.between(-1, 1), 1,
                             kMaxLength);
}

Request randomRequest(Dice &dice) {
  const int64_t length = edgyLength(dice), newTokens = dice.oneOf({1, 2, 9, 17, 40});
  Request request = toyRequest(length, newTokens, dice.between(1, 1 << 30));
  // Most prompts begin as one of two others do.
  std::ranges::copy(
      toyRequest(dice.oneIn(4) ? 0 : std::min(length, edgyLength(dice)), 1, dice.between(1, 2))
          .prompt,
      request.prompt.begin());
  request.use = dice.oneIn(6) ? PromptUse::Scoring : PromptUse::Generation;
  GenerationSettings &settings = request.settings;
  settings.reusePrefix = !dice.oneIn(8);
  settings.seed = dice.between(0, 3);
  settings.temperature = dice.oneOf({0.0F, 0.0F, 0.7F, 1.5F});
  settings.topK = dice.oneOf({0, 1, 5, 50});
  settings.topP = dice.oneOf({1.0F, 0.8F});
  settings.minP = dice.oneOf({0.0F, 0.1F});
  settings.repetitionPenalty = dice.oneOf({1.0F, 1.0F, 2.0F});
  settings.eosTokens = dice.oneOf<std::vector<int32_t>>({{}, {36}, {3, 17, 33}});
  settings.ignoreEos = dice.oneIn(5);
  settings.stop = dice.oneOf<std::vector<std::string>>({{}, {}, {"abc"}, {"ccab", "bbb"}});
  if (dice.oneIn(3)) {
    settings.numBeams = dice.between(2, kMostBeams);
    settings.lengthPenalty = dice.oneOf({1.0F, 0.0F, 2.0F, -0.5F});
    settings.earlyStopping =
        dice.oneOf({EarlyStopping::Heuristic, EarlyStopping::Always, EarlyStopping::Never});
  }
  settings.logprobs = settings.numBeams == 1 && dice.oneIn(3);
  return request;
}

/// The least cache in which every request fits alone.
int64_t tightestCache(std::span<const Result<Request>> requests) {
  int64_t positions = kMaxLength;
  for (const Result<Request> &request : requests) {
    const int64_t prompt = std::ssize(request->prompt), shared = prompt / kPageSize * kPageSize;
    const int64_t cached = std::min(prompt + *request->settings.maxNewTokens, kMaxLength) - 1;
    positions = std::max(positions, shared + request->settings.numBeams *
                                                 (roundUp(cached, kPageSize) - shared));
  }
  return positions;
}

FakeShape randomShape(Dice &dice, int64_t tightCache) {
  FakeShape shape{.maxBatch = dice.between(kMostBeams, 8), .maxLength = kMaxLength};
  shape.bucketSize = dice.oneOf({0, 1, 7, 16});
  shape.chunkTokens = dice.oneOf({1, 2, 5, 16, 33, 200});
  shape.chunkSequences = dice.oneOf({0, 0, 1, 2});
  shape.cacheTokens = dice.oneOf<int64_t>({0, tightCache, tightCache, tightCache + 32});
  shape.defers = dice.oneIn(2);
  shape.fixedSizes = dice.oneIn(2);
  const StateGroup window = windowOf(dice.oneOf({2, 16, 17, 30}));
  shape.groups = dice.oneOf<std::vector<StateGroup>>({{kPaged},
                                                      {window},
                                                      {kPerSequence},
                                                      {kPaged, window},
                                                      {kPerSequence, kPaged},
                                                      {window, kPaged, windowOf(5), kPerSequence}});
  return shape;
}

/// A draft model has a shape of its own, and makes mistakes.
Speculation randomSpeculation(Dice &dice) {
  const int64_t tokens = dice.oneOf({0, 1, 3, 15});
  if (dice.oneIn(4))
    return {makeNgramSource(), tokens};
  FakeShape shape = randomShape(dice, kMaxLength);
  shape.maxBatch = dice.oneOf<int64_t>({1, shape.maxBatch});
  shape.chunkSequences = std::min(shape.chunkSequences, shape.maxBatch);
  shape.maxLength = dice.oneOf<int64_t>({40, kMaxLength, kMaxLength});
  auto model = std::make_unique<FakeExecutor>(shape);
  model->errsOnceIn = dice.oneOf({2, 5, 20});
  model->nanToken = dice.oneOf({-1, -1, 5});
  return {*makeModelSource(std::move(model)), tokens};
}

class Property : public testing::TestWithParam<uint32_t> {};

TEST_P(Property, AnswersAreThoseOfEachRequestAlone) {
  Dice dice(GetParam());
  std::vector<Result<Request>> requests;
  std::vector<Completion> expected;
  for (int64_t place = 0; place < 20; ++place) {
    requests.emplace_back(randomRequest(dice));
    expected.push_back(referenceAnswer(*requests.back(), place, kMaxLength));
  }
  for (int round = 0; round < 6; ++round) {
    FakeExecutor executor(randomShape(dice, tightestCache(requests)));
    Recorder client(requests);
    ASSERT_OK(generateOn(executor, client));
    ASSERT_EQ(client.answers.size(), requests.size());
    for (size_t place = 0; place < requests.size(); ++place) {
      SCOPED_TRACE(testing::Message() << "round " << round << ", request " << place);
      expectSame(client.answers[place], expected[place]);
    }
  }
}

/// Submits, cancels and waits at random. A cancelled request gets the start of its answer.
void callAtRandom(Engine &engine, std::span<const Result<Request>> requests, uint32_t seed) {
  Dice dice(seed);
  Caller caller(engine);
  std::map<RequestId, Completion> expected;
  std::set<RequestId> cancelled;
  while (!requests.empty() || !caller.open.empty()) {
    if (!requests.empty() && dice.oneIn(3)) {
      const Request &request = *requests.front();
      expected[caller.submit(request)] = referenceAnswer(request, 0, kMaxLength);
      requests = requests.subspan(1);
    } else if (!expected.empty() && dice.oneIn(20)) {
      const RequestId id =
          std::prev(expected.end(), dice.between(1, std::min<int64_t>(4, expected.size())))->first;
      engine.cancel(*cancelled.insert(id).first);
    } else {
      caller.wait();
    }
  }
  for (auto &[id, whole] : expected) {
    SCOPED_TRACE(testing::Message() << "request " << id);
    const Completion &answer = caller.answers[id];
    if (answer.reason == FinishReason::Cancelled && cancelled.contains(id)) {
      whole.reason = answer.reason;
      whole.tokens.resize(answer.tokens.size());
      whole.text.resize(answer.text.size());
      whole.logprobs.resize(answer.logprobs.size());
    }
    expectSame(answer, whole);
  }
}

TEST_P(Property, SubmitsAndCancelsFromAnyThreadsChangeNoAnswerAndLeakNoPage) {
  Dice dice(GetParam());
  std::vector<Result<Request>> requests;
  while (requests.size() < 36)
    requests.emplace_back(randomRequest(dice));
  for (const size_t callers : {1, 1, 1, 3}) {
    FakeExecutor executor(randomShape(dice, tightestCache(requests)));
    const auto engine = engineOn(executor, dice.oneIn(3) ? randomSpeculation(dice) : Speculation());
    std::vector<std::jthread> threads;
    for (size_t share = requests.size() / callers; threads.size() < callers;)
      threads.emplace_back(callAtRandom, std::ref(*engine),
                           std::span(requests).subspan(threads.size() * share, share),
                           dice.between(0, 1 << 30));
    threads.clear();
    EXPECT_EQ(engine->load().pagesInUse, 0);
  }
}

TEST_P(Property, DraftsChangeNoAnswerAndLeakNoPage) {
  Dice dice(GetParam());
  std::vector<Result<Request>> requests;
  for (int64_t count = dice.oneOf({3, 12}); count > 0; --count)
    requests.emplace_back(randomRequest(dice));
  for (int round = 0; round < 6; ++round) {
    SCOPED_TRACE(round);
    FakeShape shape = randomShape(dice, tightestCache(requests));
    shape.sparePicks = dice.oneOf({2, 15, 40});
    FakeExecutor executor(shape);
    const auto engine = engineOn(executor, randomSpeculation(dice));
    Recorder client(requests);
    ASSERT_OK(answerInOrder(*engine, client));
    expectReferenceAnswers(client);
    EXPECT_EQ(engine->load().pagesInUse, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Property, testing::Range(0U, 24U));

class Replicas : public SixRanks {
protected:
  FakeShape shapeFor(Dice &dice, int64_t tightCache) const {
    FakeShape shape = randomShape(dice, tightCache);
    shape.ranks = *Ranks::join(*Mesh::parse(dice.oneOf({"batch=6", "batch=3,model=2", "model=6"})));
    shape.joinsReplicas = shape.ranks.mesh().replicas() > 1 && dice.oneIn(2);
    return shape;
  }

  /// Ranks that a collective joins must have run the same programs at the same sizes.
  static void expectSameSteps(const FakeExecutor &executor, const FakeShape &shape) {
    std::string own;
    for (const auto &[phase, padded] : executor.steps)
      own += fmt::format("{} {} {} {} {};", nameOf(phase), padded.tokens, padded.sequences,
                         padded.context, padded.picks);
    std::string first = own;
    const Ranks &ranks = shape.ranks;
    ranks.broadcast(shape.joinsReplicas ? ranks.all() : ranks.mesh().axesNamed(kModelAxis), first);
    EXPECT_EQ(own, first);
  }
};

TEST_F(Replicas, AnswerAsOneRankDoes) {
  for (uint32_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    std::vector<Result<Request>> requests;
    for (int64_t count = dice.oneOf({1, 2, 7, 20}); count > 0; --count)
      requests.emplace_back(randomRequest(dice));
    const FakeShape shape = shapeFor(dice, tightestCache(requests));
    FakeExecutor executor(shape);
    Recorder client(requests);
    ASSERT_OK(answerInOrder(
        *engineOn(executor, seed % 2 == 0 ? Speculation() : randomSpeculation(dice)), client));
    expectSameSteps(executor, shape);
    if (ranks.leads())
      expectReferenceAnswers(client);
    else
      EXPECT_EQ(client.pulled, 0);
  }
}

TEST_F(Replicas, ShareTheWorkEvenlyAndKeepTheirDevicesBusy) {
  FakeExecutor executor({.ranks = ranks});
  Recorder client(std::vector<Result<Request>>(4, toyRequest(5, 20)));
  ASSERT_OK(generateOn(executor, client));
  EXPECT_EQ(executor.tokensRun, 2 * (5 + 19));
  EXPECT_EQ(executor.device().idleWaits, 1);
}

TEST_F(Replicas, AllHearOfTheFirstRanksFailure) {
  FakeExecutor executor({.ranks = ranks});
  Recorder unlucky(std::vector<Result<Request>>(3, toyRequest(5, 20)));
  executor.failingStep = ranks.leads() ? 3 : -1;
  EXPECT_EQ(generateOn(executor, unlucky).message(), "the device is lost");
}

TEST_F(Replicas, SendAPromptToTheOneThatHasItsPrefix) {
  FakeExecutor executor({.ranks = ranks});
  const auto engine = engineOn(executor);
  Recorder both({toyRequest(40, 2, 1), toyRequest(40, 2, 2)}), second({toyRequest(40, 2, 2)});
  ASSERT_OK(answerInOrder(*engine, both));
  ASSERT_OK(answerInOrder(*engine, second));
  if (ranks.leads())
    EXPECT_EQ(second.answers.at(0)->cachedTokens, 32);
}

} // namespace
} // namespace llmc::test
