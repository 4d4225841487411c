#include "test/runtime/engine/Harness.h"

#include <gmock/gmock.h>

#include <map>

namespace llmc::test {
namespace {

using testing::ElementsAre;

std::vector<Result<Request>> copiesOf(const Request &request, size_t count) {
  return std::vector<Result<Request>>(count, request);
}

/// How many decode steps ran at each context, for 128 tokens in and 2,048 out.
std::map<int64_t, int64_t> decodeContexts(int64_t bucketSize, bool fixedSizes = true) {
  FakeExecutor executor({.maxBatch = 1,
                         .maxLength = 2176,
                         .bucketSize = bucketSize,
                         .chunkTokens = 128,
                         .fixedSizes = fixedSizes});
  Recorder client({toyRequest(128, 2048)});
  EXPECT_OK(generateOn(executor, client));
  std::map<int64_t, int64_t> counts;
  for (const FakeExecutor::Step &step : executor.steps)
    if (step.phase == Phase::Decode)
      ++counts[step.padded.context];
  return counts;
}

int64_t sumOf(const std::map<int64_t, int64_t> &counts) {
  int64_t sum = 0;
  for (const auto &[context, steps] : counts)
    sum += context * steps;
  return sum;
}

TEST(Buckets, AStepTakesTheLeastThatHoldsItsNewToken) {
  const std::map<int64_t, int64_t> by256{{256, 128},  {512, 256},  {768, 256},
                                         {1024, 256}, {1280, 256}, {1536, 256},
                                         {1792, 256}, {2048, 256}, {2176, 127}};
  EXPECT_EQ(decodeContexts(256), by256);
  const std::map<int64_t, int64_t> by128 = decodeContexts(128);
  EXPECT_EQ(by128.size(), 16U);
  EXPECT_EQ(sumOf(by128), 2'488'192);
  EXPECT_EQ(sumOf(decodeContexts(0)), 4'454'272);
  EXPECT_EQ(sumOf(decodeContexts(256, false)), 2'358'144);
}

TEST(Batching, ALongPromptRunsInChunksWhileEarlierRequestsGoOn) {
  FakeExecutor executor({.chunkTokens = 16, .fixedSizes = false});
  Recorder client({toyRequest(2, 6), toyRequest(50, 1)});
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  std::vector<int64_t> tokens;
  tokens.reserve(executor.steps.size());
  for (const FakeExecutor::Step &step : executor.steps)
    tokens.push_back(step.padded.tokens);
  EXPECT_THAT(tokens, ElementsAre(2 + 14, 1 + 15, 1 + 15, 1 + 6, 1, 1));
}

TEST(Batching, AFinishedRowIsRefilledInTheNextStep) {
  FakeExecutor executor({.maxBatch = 2, .fixedSizes = false});
  std::vector<Result<Request>> requests = copiesOf(toyRequest(3, 4), 6);
  requests[0] = toyRequest(3, 20);
  Recorder client(requests);
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  ASSERT_EQ(executor.steps.size(), 20U);
  for (const FakeExecutor::Step &step : executor.steps)
    EXPECT_EQ(step.padded.sequences, 2);
}

TEST(Batching, EvictedRequestsAreComputedAgainAndLoseNothing) {
  for (const int64_t beams : {1, 2}) {
    Request request = toyRequest(20, 40);
    request.settings.temperature = 1;
    request.settings.repetitionPenalty = 1.5;
    request.settings.numBeams = beams;
    request.settings.reusePrefix = false;
    FakeExecutor executor({.cacheTokens = (3 + 3 * beams) * kPageSize});
    Recorder client(copiesOf(request, 4));
    ASSERT_OK(generateOn(executor, client));
    expectReferenceAnswers(client);
    EXPECT_GT(executor.tokensRun, 4 * (20 + 39 * beams));
  }
}

TEST(Batching, BeamsShareThePromptAndCopyOnlyThePageTheyWrite) {
  Request request = toyRequest(50, 10);
  request.settings.numBeams = 4;
  FakeExecutor executor({});
  Recorder client({request});
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  EXPECT_EQ(executor.tokensRun, 50 + 9 * 4);
  EXPECT_EQ(executor.highestPages[0], 3 + 4);
}

TEST(Batching, FewRequestsStayOpenBehindASlowOne) {
  std::vector<Result<Request>> requests = copiesOf(toyRequest(1, 1), 10'000);
  requests[0] = toyRequest(1, 400);
  FakeExecutor executor({.maxBatch = 16, .maxLength = 512});
  Recorder client(requests);
  ASSERT_OK(generateOn(executor, client));
  EXPECT_EQ(client.answers.size(), 10'000U);
  EXPECT_EQ(client.mostOpen, 1000U);
  // Two steps are in flight, each with requests of its own.
  EXPECT_LE(executor.highestPages[0], pagesFor(400) + 2 * 16);
}

TEST(Batching, AClientThatWaitsForEachAnswerGetsIt) {
  struct TakingTurns : Recorder {
    using Recorder::Recorder;
    bool ready() override { return false; }
  } client(copiesOf(toyRequest(5, 5), 3));
  FakeExecutor executor({});
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  EXPECT_EQ(client.mostOpen, 1U);
}

TEST(Overlap, ADeviceThatRunsAheadAlwaysHasTheNextStep) {
  Request request = toyRequest(20, 30);
  request.settings.temperature = 1;
  request.settings.eosTokens = {5};
  FakeExecutor executor({});
  const auto engine = engineOn(executor);
  const FakeDevice &device = executor.device();
  const int64_t allocations = device.allocations;
  Recorder client(copiesOf(request, 12));
  ASSERT_OK(answerInOrder(*engine, client));
  expectReferenceAnswers(client);
  EXPECT_EQ(device.idleWaits, 1); // For the last step.
  EXPECT_EQ(device.allocations, allocations);
  EXPECT_LE(device.copies, 2 * std::ssize(executor.steps));
}

TEST(Overlap, ADeviceThatWorksAtOnceWastesNoStepAndStreamsEachToken) {
  struct Watching : Recorder {
    using Recorder::Recorder;
    void stream(const Output &piece) override {
      Recorder::stream(piece);
      EXPECT_EQ(streamed.tokens.size(), executor->steps.size());
    }
    const FakeExecutor *executor = nullptr;
  };
  Request request = toyRequest(4, 60);
  request.settings.eosTokens = {referenceAnswer(request, 0, 72).tokens[6]};
  FakeExecutor executor({.defers = false, .fixedSizes = false});
  Watching client({request});
  client.executor = &executor;
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  EXPECT_EQ(client.answers[0]->reason, FinishReason::Eos);
  EXPECT_EQ(executor.steps.size(), client.answers[0]->tokens.size());
}

TEST(Overlap, ALargeBlockTableIsSentInPieces) {
  Request request = toyRequest(15, 40);
  request.settings.repetitionPenalty = 2;
  FakeExecutor executor({.maxLength = 1 << 18, .bucketSize = 1 << 16, .cacheTokens = 1024});
  Recorder client(copiesOf(request, 6));
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
}

TEST(Endings, TheModelsLimitEndsAnAnswerByLength) {
  FakeExecutor executor({});
  Recorder client({toyRequest(70, 9), toyRequest(72, 9)});
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client);
  EXPECT_EQ(client.answers[0]->tokens.size(), 2U);
  EXPECT_EQ(client.answers[1]->tokens.size(), 0U);
  EXPECT_EQ(client.answers[1]->reason, FinishReason::Length);
}

TEST(Endings, PlacesAndSeedsHaveTheirOwnRandomStreams) {
  std::set<uint64_t> streams;
  for (int seed = 0; seed < 10; ++seed)
    for (int place = 0; place < 10; ++place)
      for (int beam = 0; beam < 10; ++beam)
        streams.insert(randomStream(seed, place, beam));
  EXPECT_EQ(streams.size(), 1000U);
}

TEST(Endings, ARequestsOwnSeedDecidesItsDrawsInAnyPlace) {
  Request request = toyRequest(5, 20);
  request.settings.temperature = 1;
  Request seeded = request;
  ASSERT_OK(seeded.settings.set("seed", 7));
  FakeExecutor executor({});
  Recorder client({request, seeded, request, seeded});
  ASSERT_OK(generateOn(executor, client));
  EXPECT_NE(client.answers[0]->tokens, client.answers[2]->tokens);
  EXPECT_EQ(client.answers[1]->tokens, client.answers[3]->tokens);
  EXPECT_EQ(Caller(*engineOn(executor)).answer(seeded).tokens, client.answers[1]->tokens);
}

TEST(Endings, AShortRequestEndsWhileAnEarlierOneGoesOn) {
  FakeExecutor executor({});
  const auto engine = engineOn(executor);
  Caller caller(*engine);
  const RequestId slow = caller.submit(toyRequest(3, 60)), quick = caller.submit(toyRequest(3, 2));
  while (caller.open.contains(quick))
    caller.wait();
  EXPECT_EQ(caller.answers[slow].tokens.size(), 2U);
  engine->cancel(slow);
  engine->cancel(quick);
  caller.waitForAll();
  EXPECT_EQ(caller.answers[slow].reason, FinishReason::Cancelled);
  EXPECT_EQ(caller.answers[quick].reason, FinishReason::Length);
  EXPECT_EQ(engine->load().pagesInUse, 0);
}

TEST(Batching, SeveralCallersShareEachStep) {
  FakeExecutor executor({.fixedSizes = false});
  const auto engine = engineOn(executor);
  Caller first(*engine), second(*engine);
  const RequestId waiting = first.submit(toyRequest(3, 9));
  expectSame(second.answer(toyRequest(4, 9, 2)), referenceAnswer(toyRequest(4, 9, 2), 0, 72));
  first.waitForAll();
  expectSame(first.answers[waiting], referenceAnswer(toyRequest(3, 9), 0, 72));
  EXPECT_EQ(executor.steps.size(), 9U);
}

TEST(Refusals, ABadRequestGetsItsErrorInItsPlace) {
  const auto changed = [](const std::function<void(Request &)> &change) {
    Request request = toyRequest(3, 60);
    change(request);
    return request;
  };
  FakeExecutor executor({.cacheTokens = 80});
  Recorder client({toyRequest(0, 4), toyRequest(73, 4),
                   changed([](Request &request) { request.prompt[1] = 37; }), fail("unreadable"),
                   changed([](Request &request) { request.settings.topP = 1.5; }),
                   changed([](Request &request) { request.settings.numBeams = 5; }),
                   changed([](Request &request) { request.settings.numBeams = 2; }),
                   toyRequest(5, 4)});
  ASSERT_OK(generateOn(executor, client));
  ASSERT_EQ(client.answers.size(), 8U);
  EXPECT_FAILURE(client.answers[0], "empty", "72");
  EXPECT_FAILURE(client.answers[1], "73 tokens", "72");
  EXPECT_FAILURE(client.answers[2], "id 37", "0 to 36");
  EXPECT_FAILURE(client.answers[3], "unreadable");
  EXPECT_FAILURE(client.answers[4], "top_p is 1.5", "0 to 1");
  EXPECT_FAILURE(client.answers[5], "num_beams is 5", "limit of 4");
  EXPECT_FAILURE(client.answers[6], "128 cache positions", "limit of 80");
  for (size_t place = 0; place < 7; ++place)
    EXPECT_EQ(client.answers[place].status().kind(), ErrorKind::InvalidRequest) << place;
  expectSame(client.answers[7], referenceAnswer(toyRequest(5, 4), 7, 72));
}

TEST(Refusals, WithoutATokenizerThereIsNoTextAndNoStopString) {
  Request stopping = toyRequest(3, 3);
  stopping.settings.stop = {"a"};
  FakeExecutor executor({});
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::create(executor, nullptr));
  Recorder client({toyRequest(3, 3), stopping});
  ASSERT_OK(answerInOrder(*engine, client));
  ASSERT_OK(client.answers.at(0));
  EXPECT_EQ(client.answers[0]->text, "");
  EXPECT_FAILURE(client.answers.at(1), "need a tokenizer");
}

TEST(Refusals, ScoringGoesOnPastABadPrompt) {
  FakeExecutor executor({});
  Recorder client({});
  for (const int64_t length : {40, 73, 1, 9})
    client.requests.emplace_back(forScoring(toyRequest(length, 1)));
  ASSERT_OK(generateOn(executor, client));
  ASSERT_EQ(client.answers.size(), 4U);
  EXPECT_FAILURE(client.answers[1], "73 tokens", "72");
  for (const size_t place : {0, 2, 3})
    expectSame(client.answers[place], referenceAnswer(*client.requests[place], place, 72));
}

TEST(Interruptions, AnEngineRunsAgainAfterACancellation) {
  struct Impatient : Recorder {
    using Recorder::Recorder;
    bool cancelled() override { return streamed.tokens.size() >= 3; }
  } impatient(copiesOf(toyRequest(20, 30), 9));
  FakeExecutor executor({});
  const auto engine = engineOn(executor);
  ASSERT_OK(answerInOrder(*engine, impatient));
  EXPECT_EQ(impatient.streamed.tokens.size(), 3U);
  EXPECT_TRUE(impatient.answers.empty());
  EXPECT_TRUE(executor.device().idle());
  EXPECT_EQ(engine->load().pagesInUse, 0);

  Recorder patient(copiesOf(toyRequest(17, 30, 3), 5));
  ASSERT_OK(answerInOrder(*engine, patient));
  expectReferenceAnswers(patient);
}

TEST(Interruptions, ALostDeviceFailsEveryRequestFromThenOn) {
  FakeExecutor executor({});
  const auto engine = engineOn(executor);
  const auto bystander = std::make_shared<Inbox>();
  ASSERT_OK(engine->submit(toyRequest(5, 30), bystander));
  executor.failingStep = 2;
  for (int call = 0; call < 2; ++call) {
    Recorder unlucky(copiesOf(toyRequest(33, 30, 2), 9));
    const Status outcome = answerInOrder(*engine, unlucky);
    EXPECT_FAILURE(outcome, "the device is lost");
    EXPECT_EQ(outcome.kind(), ErrorKind::Device);
    executor.failingStep = -1;
  }
  const std::vector<Event> events = engine->wait(*bystander);
  ASSERT_TRUE(!events.empty() && events.back().end);
  EXPECT_EQ(events.back().end->status().kind(), ErrorKind::Device);
}

} // namespace
} // namespace llmc::test
