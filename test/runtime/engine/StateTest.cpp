// What the engine keeps of sequences and of prefixes, and what it lets go.
#include "test/runtime/engine/Harness.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using testing::ElementsAre;

class Prefixes : public testing::Test {
protected:
  void load(const FakeShape &shape) { engine = engineOn(executor.emplace(shape)); }

  /// How many of the prompt's tokens were not computed. The answer must be the same.
  int64_t reusedBy(const Request &request) {
    const int64_t before = executor->tokensRun;
    last = Caller(*engine).answer(request);
    expectSame(last, referenceAnswer(request, 0, executor->artifact().maxSequenceLength));
    EXPECT_EQ(executor->tokensRun - before,
              last.promptLength + std::ssize(last.tokens) - 1 - last.cachedTokens);
    EXPECT_EQ(engine->load().pagesInUse, 0);
    return last.cachedTokens;
  }

  /// The first `shared` tokens are those of toyRequest().
  static Request branching(int64_t shared, int64_t length, uint32_t seed) {
    Request request = toyRequest(length, 2, seed);
    std::ranges::copy(toyRequest(shared, 1).prompt, request.prompt.begin());
    return request;
  }

  std::optional<FakeExecutor> executor;
  std::unique_ptr<Engine> engine;
  Completion last;
};

TEST_F(Prefixes, AreWholePagesAndNeverTheLastToken) {
  load({});
  EXPECT_EQ(reusedBy(toyRequest(50, 2)), 0);
  EXPECT_EQ(reusedBy(toyRequest(50, 2)), 48);
  EXPECT_EQ(reusedBy(toyRequest(48, 2)), 32);
  EXPECT_EQ(reusedBy(branching(47, 60, 2)), 32);
  EXPECT_EQ(reusedBy(branching(15, 60, 3)), 0);
}

TEST_F(Prefixes, IncludeAnEarlierAnswerInStateOfEveryKind) {
  for (const StateGroup group : {kPaged, windowOf(20), kPerSequence}) {
    engine.reset();
    load({.groups = {group}});
    Request turn = toyRequest(10, 30);
    EXPECT_EQ(reusedBy(turn), 0);
    turn.prompt.insert(turn.prompt.end(), last.tokens.begin(), last.tokens.end());
    turn.prompt.push_back(1);
    EXPECT_EQ(reusedBy(turn), 32) << nameOf(group.kind);
  }
}

TEST_F(Prefixes, OfStateThatIsPerSequenceAreKeptWherePromptsPart) {
  load({.chunkTokens = 72, .groups = {kPaged, kPerSequence}});
  EXPECT_EQ(reusedBy(branching(35, 70, 2)), 0);
  EXPECT_EQ(reusedBy(branching(35, 70, 3)), 0);
  EXPECT_EQ(reusedBy(branching(35, 70, 4)), 32);
  EXPECT_EQ(reusedBy(branching(35, 70, 2)), 64);
}

TEST_F(Prefixes, GoInTheOrderOfTheirLastUse) {
  load({.cacheTokens = 5 * kPageSize});
  const Request first = toyRequest(33, 1, 1), second = toyRequest(33, 1, 2);
  EXPECT_EQ(reusedBy(first), 0);
  EXPECT_EQ(reusedBy(second), 0);
  EXPECT_EQ(reusedBy(first), 32);
  EXPECT_EQ(reusedBy(toyRequest(17, 1, 3)), 0);
  EXPECT_EQ(reusedBy(first), 32);
  EXPECT_EQ(reusedBy(second), 16); // Its end went before its start.
}

TEST_F(Prefixes, AreNeitherTakenNorLeftByARequestThatSaysSo) {
  load({});
  Request alone = toyRequest(40, 2);
  alone.settings.reusePrefix = false;
  EXPECT_EQ(reusedBy(alone), 0);
  EXPECT_EQ(reusedBy(toyRequest(40, 2)), 0);
  EXPECT_EQ(reusedBy(alone), 0);
}

TEST_F(Prefixes, OfAWindowOutlastALongAnswer) {
  load({.maxBatch = 1, .maxLength = 200, .chunkTokens = 16, .groups = {kPaged, windowOf(10)}});
  EXPECT_EQ(reusedBy(toyRequest(35, 150)), 0);
  EXPECT_EQ(reusedBy(toyRequest(36, 150)), 32);
  EXPECT_EQ(reusedBy(toyRequest(37, 150)), 32);
}

TEST_F(Prefixes, ThatARunningRequestHoldsTakeNoMoreRoom) {
  load({.chunkTokens = 72, .cacheTokens = 6 * kPageSize, .fixedSizes = false});
  Caller caller(*engine);
  caller.submit(branching(64, 66, 2));
  caller.wait();
  caller.submit(branching(64, 66, 3));
  caller.wait();
  EXPECT_EQ(executor->steps.back().padded.sequences, 2);
}

TEST_F(Prefixes, ThatANanHasSpoiltFailNoOtherRequest) {
  for (const StateGroup group : {kPaged, windowOf(11), kPerSequence})
    for (const bool isCancelled : {false, true}) {
      engine.reset();
      load({.maxBatch = 3, .chunkTokens = 72, .groups = {kPaged, group}});
      Request bad = toyRequest(49, 2), sound = branching(48, 60, 2);
      executor->nanToken = bad.prompt[47] = kToyVocabulary - 1;
      std::ranges::replace(sound.prompt, executor->nanToken, 0);
      std::copy_n(sound.prompt.begin(), 47, bad.prompt.begin());
      const auto inbox = std::make_shared<Inbox>();
      const RequestId id = *engine->submit(bad, inbox);
      engine->wait(*inbox);
      if (isCancelled)
        engine->cancel(id);
      Recorder client(std::vector<Result<Request>>(8, sound));
      client.requests[1]->settings.numBeams = 2;
      ASSERT_OK(answerInOrder(*engine, client));
      expectReferenceAnswers(client);
      EXPECT_EQ(client.answers.back()->cachedTokens, 48);
      const std::vector<Event> events = engine->wait(*inbox);
      ASSERT_EQ(events.size(), 1U);
      if (!isCancelled)
        EXPECT_EQ(events[0].end->status().kind(), ErrorKind::NotFinite);
      EXPECT_EQ(engine->load().pagesInUse, 0);
    }
}

TEST(Windows, HoldTheSamePagesHoweverLongTheSequence) {
  FakeExecutor executor({.maxBatch = 1, .maxLength = 2048, .groups = {kPaged, windowOf(40)}});
  // The window with a page to spare at each end, and a step of 32 tokens.
  EXPECT_EQ(executor.pools()[1].pages, 1 + (3 + 2) + 2);
  Recorder client({toyRequest(1500, 100)});
  ASSERT_OK(generateOn(executor, client));
  expectReferenceAnswers(client, 2048);
  EXPECT_EQ(executor.tokensRun, 1599);
}

TEST(PagePool, GivesTheLowestFreePageAndThenTheLongestIdle) {
  PrefixTree tree(1);
  PagePool pool(tree, 0, 1, {5});
  const std::vector<int32_t> pages{pool.take(), pool.take(), pool.take(), pool.take()};
  EXPECT_THAT(pages, ElementsAre(1, 2, 3, 4));
  for (const int32_t page : {2, 1}) {
    PrefixTree::Node *node = tree.holdChild(nullptr, std::array<int32_t, kPageSize>{page});
    pool.remember(page, *node);
    tree.drop(node);
  }
  for (const int32_t page : {4, 2, 1, 3})
    pool.drop(page);
  EXPECT_EQ(tree.size(), 2);
  EXPECT_THAT((std::vector{pool.take(), pool.take(), pool.take(), pool.take()}),
              ElementsAre(3, 4, 2, 1));
  EXPECT_EQ(tree.size(), 0);
}

TEST(PagePool, TouchesNoNewPageWhileEnoughAreIdle) {
  PrefixTree tree(1);
  PagePool pool(tree, 0, 1, {.pages = 1000, .mostIdle = 3});
  for (int32_t prefix = 0; prefix < 100; ++prefix) {
    const int32_t page = pool.take();
    EXPECT_LE(page, 3);
    PrefixTree::Node *node = tree.holdChild(nullptr, std::array<int32_t, kPageSize>{prefix});
    pool.remember(page, *node);
    tree.drop(node);
    pool.drop(page);
  }
  EXPECT_EQ(tree.size(), 3);
}

} // namespace
} // namespace llmc::test
