// Clients that record what the engine tells them, and requests to send through them.
#pragma once

#include "runtime/engine/InOrder.h"
#include "test/runtime/engine/FakeExecutor.h"
#include "test/runtime/engine/Reference.h"
#include "test/runtime/engine/ToyModel.h"
#include "test/support/Expect.h"

#include <map>
#include <random>

namespace llmc::test {

/// Also checks that the streamed pieces join to each answer.
class Recorder : public Client {
public:
  explicit Recorder(std::vector<Result<Request>> requests) : requests(std::move(requests)) {}

  std::vector<Result<Request>> requests;
  std::vector<Result<Completion>> answers;
  size_t pulled = 0, mostOpen = 0;
  Output streamed;

  std::optional<Result<Request>> next() override {
    if (pulled == requests.size())
      return std::nullopt;
    mostOpen = std::max(mostOpen, pulled + 1 - answers.size());
    return requests[pulled++];
  }
  void stream(const Output &piece) override { streamed.append(piece); }
  void answer(const Result<Completion> &given) override {
    const Output pieces = std::exchange(streamed, {});
    EXPECT_EQ(pieces.tokens, given.ok() ? given->tokens : std::vector<int32_t>());
    EXPECT_EQ(pieces.text, given.ok() ? given->text : "");
    answers.push_back(given);
  }
};

inline Request toyRequest(int64_t promptLength, int64_t newTokens, uint32_t seed = 1) {
  std::minstd_rand random(seed);
  Request request{std::vector<int32_t>(promptLength), {.maxNewTokens = newTokens}};
  for (int32_t &token : request.prompt)
    token = random() % kToyVocabulary;
  return request;
}

inline Request forScoring(Request request) {
  request.use = PromptUse::Scoring;
  return request;
}

inline std::unique_ptr<Engine> engineOn(Executor &executor, Speculation speculation = {}) {
  static const ToyTokenizer kTokenizer;
  return *Engine::create(executor, &kTokenizer, std::move(speculation));
}

inline Status generateOn(Executor &executor, Client &client) {
  return answerInOrder(*engineOn(executor), client);
}

/// One caller of an engine, which joins the events of its requests.
class Caller {
public:
  explicit Caller(Engine &engine) : engine_(engine) {}

  std::map<RequestId, Completion> answers;
  std::set<RequestId> open;

  /// Takes a request or a policy, which the engine must accept.
  RequestId submit(auto request) {
    const Result<RequestId> id = engine_.submit(std::move(request), inbox_);
    EXPECT_OK(id);
    return *open.insert(*id).first;
  }
  void wait() {
    for (const Event &event : engine_.wait(*inbox_)) {
      ASSERT_TRUE(open.contains(event.id)) << "an event that is another's, or follows the last";
      answers[event.id].append(event.output);
      if (!event.end)
        continue;
      open.erase(event.id);
      ASSERT_OK(*event.end);
      static_cast<Ending &>(answers[event.id]) = **event.end;
    }
  }
  void waitForAll() {
    while (!open.empty())
      wait();
  }
  Completion answer(auto request) {
    const RequestId id = submit(std::move(request));
    waitForAll();
    return answers[id];
  }

private:
  Engine &engine_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

inline void expectSame(const Result<Completion> &answer, const Completion &expected) {
  ASSERT_OK(answer);
  EXPECT_EQ(answer->tokens, expected.tokens);
  EXPECT_EQ(answer->text, expected.text);
  EXPECT_EQ(answer->logprobs, expected.logprobs);
  EXPECT_EQ(answer->promptLength, expected.promptLength);
  EXPECT_EQ(nameOf(answer->reason), nameOf(expected.reason));
}

inline void expectReferenceAnswers(const Recorder &client, int64_t maxLength = 72) {
  ASSERT_EQ(client.answers.size(), client.requests.size());
  for (size_t place = 0; place < client.answers.size(); ++place) {
    SCOPED_TRACE(testing::Message() << "request " << place);
    expectSame(client.answers[place], referenceAnswer(*client.requests[place], place, maxLength));
  }
}

} // namespace llmc::test
