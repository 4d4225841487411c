// Clients that record what the engine tells them, and requests to send through them.
#pragma once

#include "runtime/engine/Engine.h"
#include "test/runtime/engine/FakeExecutor.h"
#include "test/runtime/engine/Reference.h"
#include "test/runtime/engine/ToyModel.h"
#include "test/support/Expect.h"

#include <random>

namespace llmc::test {

template <typename Base, typename Answer>
class Recorder : public Base {
public:
  explicit Recorder(std::vector<Result<Request>> requests) : requests(std::move(requests)) {}

  std::vector<Result<Request>> requests;
  std::vector<Result<Answer>> answers;
  size_t pulled = 0, mostOpen = 0;

  std::optional<Result<Request>> next() override {
    if (pulled == requests.size())
      return std::nullopt;
    mostOpen = std::max(mostOpen, pulled + 1 - answers.size());
    return requests[pulled++];
  }
  void answer(const Result<Answer> &given) override { answers.push_back(given); }
};

using ScoreRecorder = Recorder<ScoringClient, std::vector<float>>;

/// Also checks that the streamed pieces join to each answer.
class AnswerRecorder : public Recorder<GenerationClient, Completion> {
public:
  using Recorder::Recorder;

  void stream(std::span<const int32_t> tokens, std::string_view text) override {
    streamedTokens.insert(streamedTokens.end(), tokens.begin(), tokens.end());
    streamedText += text;
  }
  void answer(const Result<Completion> &given) override {
    const Completion expected = given.ok() ? *given : Completion{};
    EXPECT_EQ(std::exchange(streamedTokens, {}), expected.tokens);
    EXPECT_EQ(std::exchange(streamedText, {}), expected.text.value_or(""));
    Recorder::answer(given);
  }

  std::vector<int32_t> streamedTokens;
  std::string streamedText;
};

inline Request toyRequest(int64_t promptLength, int64_t newTokens, uint32_t seed = 1) {
  std::minstd_rand random(seed);
  Request request{std::vector<int32_t>(promptLength), {.maxNewTokens = newTokens}};
  for (int32_t &token : request.prompt)
    token = random() % kToyVocabulary;
  return request;
}

inline Status generateOn(Executor &executor, GenerationClient &client) {
  LLMC_ASSIGN(const auto engine, Engine::create(executor));
  const ToyTokenizer tokenizer;
  return engine->generate(client, &tokenizer);
}

inline void expectSame(const Result<Completion> &answer, const Completion &expected) {
  ASSERT_OK(answer);
  EXPECT_EQ(answer->tokens, expected.tokens);
  EXPECT_EQ(answer->text, expected.text);
  EXPECT_EQ(nameOf(answer->reason), nameOf(expected.reason));
}

inline void expectReferenceAnswers(const AnswerRecorder &client, int64_t maxLength = 72) {
  ASSERT_EQ(client.answers.size(), client.requests.size());
  for (size_t place = 0; place < client.answers.size(); ++place) {
    SCOPED_TRACE(testing::Message() << "request " << place);
    expectSame(client.answers[place], referenceAnswer(*client.requests[place], place, maxLength));
  }
}

} // namespace llmc::test
