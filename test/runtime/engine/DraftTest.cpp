// What drafts save, and how their number is chosen. PropertyTest.cpp shows that they change
// nothing.
#include "runtime/drafts/DraftSources.h"
#include "runtime/engine/DraftPlanner.h"
#include "test/runtime/engine/Harness.h"

namespace llmc::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Drafts, AModelThatDraftsForItselfIsAlwaysRightAndRunsEachTokenOnce) {
  for (const StateGroup group : {kPaged, windowOf(5), kPerSequence})
    for (const bool defers : {false, true}) {
      const FakeShape shape{.defers = defers, .groups = {group}, .sparePicks = 15};
      FakeExecutor executor(shape);
      auto owned = std::make_unique<FakeExecutor>(shape);
      const FakeExecutor &draft = *owned;
      const auto engine = engineOn(executor, {*makeModelSource(std::move(owned)), 3});
      Request request = toyRequest(10, 42);
      request.settings.reusePrefix = false;
      request.settings.temperature = 1;
      request.settings.repetitionPenalty = 2;
      const Completion answer = Caller(*engine).answer(request);
      expectSame(answer, referenceAnswer(request, 0, 72));
      const DraftCounts counts = answer.drafts.value_or(DraftCounts());
      EXPECT_EQ(counts.drafted, 30);
      EXPECT_EQ(counts.accepted, 30);
      EXPECT_EQ(executor.steps.size(), 12);
      EXPECT_EQ(executor.tokensRun, 10 + 41);
      EXPECT_LE(draft.tokensRun, executor.tokensRun);
    }
}

Speculation draftingWith(const FakeShape &shape, int64_t tokens) {
  return {*makeModelSource(std::make_unique<FakeExecutor>(shape)), tokens};
}

TEST(Drafts, LeaveTheAnswersRecurrentStateForTheNextTurn) {
  const FakeShape shape{.groups = {kPerSequence}, .sparePicks = 15};
  FakeExecutor executor(shape);
  const auto engine = engineOn(executor, draftingWith(shape, 4));
  Request request = toyRequest(5, 50);
  const Completion first = Caller(*engine).answer(request);
  EXPECT_GT(first.drafts.value_or(DraftCounts()).accepted, 30);
  request.prompt.insert(request.prompt.end(), first.tokens.begin(), first.tokens.end());
  EXPECT_EQ(Caller(*engine).answer(request).cachedTokens, 48);
}

TEST(Drafts, ARequestThatOutgrowsTheDraftModelMakesWayForAnother) {
  FakeExecutor executor({.sparePicks = 15});
  const auto engine = engineOn(executor, draftingWith({.maxBatch = 1, .maxLength = 32}, 3));
  Caller caller(*engine);
  caller.submit(toyRequest(25, 45));
  const RequestId second = caller.submit(toyRequest(2, 25));
  caller.waitForAll();
  EXPECT_GT(caller.answers[second].drafts.value_or(DraftCounts()).accepted, 6);
}

/// Drafts one token, with a chance that the test sets.
class FixedSource final : public DraftSource, public Drafter {
public:
  FixedSource(int32_t token, double rate, double seconds = 0, int64_t behind = 0)
      : token_(token), rate_(rate), seconds_(seconds), behind_(behind) {}

  std::unique_ptr<Drafter> open(const SpeculativePolicy & /*request*/) override {
    return std::make_unique<FixedSource>(token_, rate_, seconds_, behind_);
  }
  double secondsPerDraft(int64_t /*sequences*/) const override { return seconds_; }
  int64_t parameters() const override { return 1; }
  int64_t tokensBehind() const override { return behind_; }

  std::vector<double> estimate(const SpeculativePolicy & /*request*/, int64_t most) override {
    std::vector<double> chances(most);
    for (int64_t depth = 0; depth < most; ++depth)
      chances[depth] = std::pow(rate_, depth + 1);
    return chances;
  }
  void start(const SpeculativePolicy & /*request*/, int64_t count) override {
    drafts_.assign(count, token_);
  }
  std::span<const int32_t> take() override { return drafts_; }

private:
  int32_t token_;
  double rate_, seconds_;
  int64_t behind_;
  std::vector<int32_t> drafts_;
};

TEST(Drafts, OneThatBreaksTheModelFailsNoRequest) {
  const Request request = toyRequest(5, 12);
  const Completion expected = referenceAnswer(request, 0, 72);
  FakeExecutor executor({});
  executor.nanToken = 0;
  while (std::ranges::count(request.prompt, executor.nanToken) +
             std::ranges::count(expected.tokens, executor.nanToken) >
         0)
    ++executor.nanToken;
  const auto engine = engineOn(executor, {std::make_unique<FixedSource>(executor.nanToken, 1), 2});
  expectSame(Caller(*engine).answer(request), expected);
  EXPECT_GT(executor.tokensRun, 5 + 11) << "no draft has run";
}

TEST(Drafts, WithoutAnyTheDeviceStillRunsAhead) {
  FakeExecutor executor({});
  const auto engine = engineOn(executor, {std::make_unique<FixedSource>(0, 0), 0});
  Caller(*engine).answer(toyRequest(5, 30));
  EXPECT_EQ(executor.device().idleWaits, 1);
}

/// A request that has `tokens`, of which the first `prompt` are its prompt, and has run all but
/// one.
class Decoding {
public:
  Decoding(const std::vector<int32_t> &tokens, int64_t prompt)
      : executor({.sparePicks = 15}),
        store_(executor.artifact().stateGroups, executor.pools(), 32) {
    job.policy = std::make_unique<SpeculativePolicy>(
        Request{{tokens.begin(), tokens.begin() + prompt}, {.maxNewTokens = 60}},
        executor.artifact());
    job.batchSlots = {0};
    for (const int32_t token : std::span(tokens).subspan(prompt))
      pick(token);
  }

  SpeculativePolicy &policy() const { return *job.policy->speculative(); }

  void pick(int32_t token) {
    PickPlan plan;
    const PositionRange wanted = policy().wanted(0);
    policy().ask(0, wanted, plan);
    policy().sequences().front().state.length = wanted.end;
    const Pick picked{token};
    policy().accept(0, {&picked, 1}, store_);
  }

  FakeExecutor executor;
  Job job;

private:
  StateStore store_;
};

std::vector<int32_t> ngramDrafts(const std::vector<int32_t> &tokens) {
  const Decoding request(tokens, std::ssize(tokens) - 1);
  const auto drafter = makeNgramSource()->open(request.policy());
  drafter->start(request.policy(), std::ssize(drafter->estimate(request.policy(), 5)));
  return {drafter->take().begin(), drafter->take().end()};
}

TEST(NgramDrafts, FollowTheLongestMatch) {
  EXPECT_THAT(ngramDrafts({1, 2, 3, 4, 5, 6, 9, 3, 4, 7, 8, 1, 2, 3, 4}),
              ElementsAre(5, 6, 9, 3, 4));
  EXPECT_THAT(ngramDrafts({9, 1, 2, 3, 1, 2}), ElementsAre(3, 1, 2, 3, 1));
  EXPECT_THAT(ngramDrafts({1, 2, 3, 4, 2}), IsEmpty());
}

TEST(NgramDrafts, LearnFromTheAnswerHowOftenAMatchGoesOn) {
  const auto chanceAfter = [](const std::vector<int32_t> &tokens) {
    const Decoding request(tokens, 1);
    return makeNgramSource()->open(request.policy())->estimate(request.policy(), 1).at(0);
  };
  std::vector<int32_t> misleading, faithful;
  for (int32_t round = 0; round < 12; ++round) {
    misleading.insert(misleading.end(), {1, 2, 10 + round});
    faithful.insert(faithful.end(), {1, 2, 3, 10 + round});
  }
  for (std::vector<int32_t> *tokens : {&misleading, &faithful})
    tokens->insert(tokens->end(), {1, 2});
  EXPECT_LT(chanceAfter(misleading), 0.1);
  EXPECT_GT(chanceAfter(faithful), 0.7);
}

/// Steps of one token take a second, and each further token `slope` more.
int64_t draftsChosen(double rate, double slope, double draftSeconds = 0, int64_t behind = 0) {
  StepCosts costs;
  costs.recordPrompts(100, 1);
  for (const int64_t tokens : {1, 1, 16, 16})
    costs.record(tokens, 1 + slope * static_cast<double>(tokens - 1));
  Decoding request({1, 2, 3}, 2);
  DraftPlanner planner({std::make_unique<FixedSource>(7, rate, draftSeconds, behind)},
                       request.executor.artifact(), costs);
  planner.start(std::array{&request.job});
  EXPECT_OK(planner.finish());
  return request.policy().drafts();
}

TEST(DraftPlanner, TakesTheNumberThatGivesTheMostTokensInASecond) {
  // k drafts give (1 - rate^(k + 1)) / (1 - rate) tokens in 1 + k * slope seconds.
  EXPECT_EQ(draftsChosen(0.5, 0.1), 2); // 1.364, 1.458, 1.442 for k from 1 to 3.
  EXPECT_EQ(draftsChosen(0.8, 0.2), 4); // 1.845, 1.868, 1.845 for k from 3 to 5.
  EXPECT_EQ(draftsChosen(0.8, 0.05, 0.15), 4);
  EXPECT_EQ(draftsChosen(0.99, 0.1), kMaxDrafts);
  EXPECT_EQ(draftsChosen(0.2, 0.25), 0);
  EXPECT_EQ(draftsChosen(0.9, 0.1, 0.9), 0);
}

TEST(DraftPlanner, LetsADraftModelReadOnlyAPromptThatTheAnswerRepays) {
  // Four drafts save 0.46 s on each of the 59 tokens to come, and a prompt's token takes 0.01 s.
  EXPECT_EQ(draftsChosen(0.8, 0.2, 0, 2600), 4);
  EXPECT_EQ(draftsChosen(0.8, 0.2, 0, 2900), 0);
}

TEST(StepCosts, PassOverAFirstUseFollowThePaceAndForget) {
  StepCosts costs;
  EXPECT_EQ(costs.estimate(1), 0);
  for (int round = 0; round < 8; ++round) {
    costs.record(2, 1);
    costs.record(6, round == 0 ? 500 : 2);
  }
  EXPECT_EQ(costs.estimate(1), 0);
  EXPECT_DOUBLE_EQ(costs.estimate(4), 1.5);
  EXPECT_DOUBLE_EQ(costs.estimate(10), 3);

  for (int step = 0; step < 100; ++step)
    costs.record(2, 3);
  EXPECT_NEAR(costs.estimate(6), 6, 0.5);
  for (int step = 0; step < 512; ++step)
    costs.record(2, 3);
  EXPECT_NEAR(costs.estimate(6), 3 * 1.2, 0.01);
}

} // namespace
} // namespace llmc::test
