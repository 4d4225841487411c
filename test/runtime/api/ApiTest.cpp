// The C API, through the shared library, against transformers' answers for the Llama fixture.
#include "runtime/api/llmc.h"
#include "runtime/base/Json.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

#include <thread>

namespace llmc::test {
namespace {

using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Ids = std::vector<int32_t>;
using Results = std::unique_ptr<llmc_results, decltype(&llmc_results_free)>;

constexpr int64_t kNewTokens = 24;

std::string outcomeOf(llmc_error *error) {
  if (!error)
    return "success";
  constexpr const char *kKinds[] = {"", "usage", "load", "request", "run", "memory"};
  std::string text =
      fmt::format("{}: {}", kKinds[llmc_error_kind_of(error)], llmc_error_message(error));
  llmc_error_free(error);
  return text;
}

Ids tokensOf(const Results &results, size_t place) {
  const llmc_result &result = *llmc_results_at(results.get(), place);
  return {result.tokens, result.tokens + result.token_count};
}

class Api : public ::testing::Test {
protected:
  static void SetUpTestSuite() {
    if (!std::filesystem::exists(LLMC_PROGRAM))
      GTEST_SKIP() << "there is no compiler to make an artifact";
    static const TemporaryFolder folder;
    artifact = folder / "model.llmc";
    const std::string command = fmt::format("'{}' compile test/fixtures/llama -o '{}' --target cpu "
                                            "--dtype f32 --max-batch 4 --max-seq-len 72",
                                            LLMC_PROGRAM, artifact);
    ASSERT_EQ(std::system(command.c_str()), 0); // NOLINT(bugprone-command-processor)
    expected = *readJsonFile("test/fixtures/llama/expected.json");
    for (const Json &row : expected["generate"]) {
      prompts.push_back(row["prompt"]);
      answers.push_back(row["greedy"]);
    }
  }

  void SetUp() override {
    ASSERT_EQ(outcomeOf(llmc_model_load(artifact.c_str(), nullptr, &model)), "success");
    ASSERT_EQ(outcomeOf(llmc_settings_defaults(model, &settings)), "success");
    settings.max_new_tokens = kNewTokens;
  }
  void TearDown() override { llmc_model_free(model); }

  llmc_request requestOf(const Ids &prompt) const {
    llmc_request request = LLMC_INIT(llmc_request);
    request.tokens = prompt.data();
    request.token_count = prompt.size();
    request.settings = &settings;
    return request;
  }

  Results generate(std::span<const llmc_request> requests,
                   const llmc_callbacks *callbacks = nullptr) const {
    llmc_results *results = nullptr;
    EXPECT_EQ(
        outcomeOf(llmc_generate(model, requests.data(), requests.size(), callbacks, &results)),
        "success");
    return {results, llmc_results_free};
  }

  std::string attempt(const llmc_request &request) const {
    return outcomeOf(llmc_generate(model, &request, 1, nullptr, nullptr));
  }

  void expectAllAnswers() const {
    std::vector<llmc_request> requests;
    requests.reserve(prompts.size());
    for (const Ids &prompt : prompts)
      requests.push_back(requestOf(prompt));
    const Results results = generate(requests);
    for (size_t place = 0; place < answers.size(); ++place)
      EXPECT_EQ(tokensOf(results, place), answers[place]);
    EXPECT_EQ(llmc_results_at(results.get(), answers.size()), nullptr);
  }

  static inline std::string artifact;
  static inline Json expected;
  static inline std::vector<Ids> prompts, answers;
  llmc_model *model = nullptr;
  llmc_settings settings = LLMC_INIT(llmc_settings);
};

/// Records what is streamed, and cancels at a given piece.
struct Listener {
  size_t cancelAt = SIZE_MAX, pieces = 0;
  std::string text;
  llmc_callbacks callbacks{sizeof(llmc_callbacks), hear, nullptr, this};

  static int hear(void *user, const llmc_piece *piece) {
    auto &self = *static_cast<Listener *>(user);
    self.text += piece->text;
    return ++self.pieces == self.cancelAt;
  }
};

TEST_F(Api, DescribesTheModel) {
  const llmc_model_info &info = *llmc_model_info_of(model);
  EXPECT_STREQ(info.target, "cpu");
  EXPECT_EQ(info.parameters, expected["parameters"].get<int64_t>());
  EXPECT_EQ(std::tuple(info.vocabulary, info.max_batch, info.max_seq_len, info.rank, info.ranks),
            std::tuple(101, 4, 72, 0, 1));
}

TEST_F(Api, StreamsText) {
  const std::string prompt = expected["text"]["prompt"];
  llmc_request request = LLMC_INIT(llmc_request);
  request.text = prompt.c_str();
  request.settings = &settings;
  Listener listener;
  const Results results = generate({&request, 1}, &listener.callbacks);
  EXPECT_EQ(listener.pieces, kNewTokens);
  EXPECT_EQ(listener.text, expected["text"]["text"].get<std::string>());
  EXPECT_EQ(llmc_results_at(results.get(), 0)->text, listener.text);
  EXPECT_EQ(llmc_results_at(results.get(), 0)->finish, LLMC_FINISH_LENGTH);
}

TEST_F(Api, Scores) {
  for (const Json &row : expected["score"]) {
    const Ids prompt = row["tokens"];
    const llmc_request request = requestOf(prompt);
    llmc_results *results = nullptr;
    ASSERT_EQ(outcomeOf(llmc_score(model, &request, 1, nullptr, &results)), "success");
    const llmc_result &result = *llmc_results_at(results, 0);
    EXPECT_THAT(std::vector(result.logprobs, result.logprobs + result.logprob_count),
                Pointwise(FloatNear(1e-4), row["logprobs"].get<std::vector<float>>()));
    llmc_results_free(results);
  }
}

TEST_F(Api, ACancelledCallKeepsItsPiecesAndLeavesTheModelGood) {
  const llmc_request requests[] = {requestOf(prompts[0]), requestOf(prompts[1])};
  Listener listener{.cancelAt = 3};
  const Results results = generate(requests, &listener.callbacks);
  EXPECT_EQ(listener.pieces, 3);
  EXPECT_EQ(tokensOf(results, 0), Ids(answers[0].begin(), answers[0].begin() + 3));
  EXPECT_EQ(tokensOf(results, 1), Ids());
  EXPECT_EQ(llmc_results_at(results.get(), 0)->finish, LLMC_FINISH_CANCELLED);

  llmc_callbacks impatient = LLMC_INIT(llmc_callbacks);
  impatient.should_cancel = [](void *) { return 1; };
  EXPECT_EQ(tokensOf(generate(requests, &impatient), 0), Ids());
  expectAllAnswers();
}

TEST_F(Api, ThreadsShareOneModel) {
  std::vector<std::jthread> threads(4);
  for (std::jthread &thread : threads)
    thread = std::jthread([this] { expectAllAnswers(); });
}

TEST_F(Api, ACallIsAnsweredWhileAnotherIsInItsCallback) {
  std::function<void()> meanwhile = [this] { std::jthread([this] { expectAllAnswers(); }).join(); };
  llmc_callbacks callbacks = LLMC_INIT(llmc_callbacks);
  callbacks.user = &meanwhile;
  callbacks.on_piece = [](void *user, const llmc_piece *) {
    std::exchange(*static_cast<std::function<void()> *>(user), [] {})();
    return 0;
  };
  const llmc_request request = requestOf(prompts[0]);
  EXPECT_EQ(tokensOf(generate({&request, 1}, &callbacks), 0), answers[0]);
}

TEST_F(Api, ACallbackCannotCallItsOwnModel) {
  llmc_callbacks callbacks = LLMC_INIT(llmc_callbacks);
  callbacks.user = model;
  callbacks.on_piece = [](void *user, const llmc_piece *) {
    EXPECT_EQ(outcomeOf(llmc_score(static_cast<llmc_model *>(user), nullptr, 0, nullptr, nullptr)),
              "usage: a callback cannot call its own model");
    return 0;
  };
  const llmc_request request = requestOf(prompts[0]);
  EXPECT_EQ(tokensOf(generate({&request, 1}, &callbacks), 0), answers[0]);
}

TEST_F(Api, RefusesBadRequestsAndGoesOn) {
  const Ids tooLong(73, 1), unknown{101};
  EXPECT_THAT(attempt(requestOf(tooLong)), HasSubstr("request: the prompt has 73 tokens"));
  const llmc_request requests[] = {requestOf(prompts[0]), requestOf(unknown)};
  Listener listener;
  EXPECT_THAT(outcomeOf(llmc_generate(model, requests, 2, &listener.callbacks, nullptr)),
              HasSubstr("request: request 1: "));
  EXPECT_EQ(listener.pieces, 0);

  llmc_request text = LLMC_INIT(llmc_request);
  text.text = "\xff";
  EXPECT_THAT(attempt(text), HasSubstr("UTF-8"));
  llmc_request chat = LLMC_INIT(llmc_request);
  chat.conversation = R"({"messages": [)";
  EXPECT_THAT(attempt(chat), HasSubstr("request: conversation: invalid JSON"));
  settings.num_beams = 5;
  EXPECT_THAT(attempt(requests[0]), HasSubstr("request: num_beams is 5"));
  settings.num_beams = 1;
  expectAllAnswers();
}

TEST_F(Api, RefusesMistakesInTheCall) {
  llmc_request request = LLMC_INIT(llmc_request);
  EXPECT_EQ(attempt(request),
            "usage: 0 of text, tokens, messages and conversation are set; give one");
  request.token_count = 2;
  EXPECT_EQ(attempt(request), "usage: tokens is NULL, but its count is 2");
  EXPECT_THAT(attempt({}), HasSubstr("usage: llmc_request.size is 0"));
  EXPECT_EQ(outcomeOf(llmc_score(nullptr, &request, 1, nullptr, nullptr)), "usage: model is NULL");
  settings.more = "[8]";
  EXPECT_EQ(attempt(requestOf(prompts[0])), "usage: more: expected an object, found [8]");

  llmc_model *other = model;
  EXPECT_THAT(outcomeOf(llmc_model_load("absent.llmc", nullptr, &other)),
              ::testing::ContainsRegex("^load: .*absent.llmc"));
  EXPECT_EQ(other, nullptr);
  llmc_load_options options = LLMC_INIT(llmc_load_options);
  options.threads = -1;
  EXPECT_THAT(outcomeOf(llmc_model_load("absent.llmc", &options, &other)),
              HasSubstr("usage: threads is -1"));
}

TEST_F(Api, TakesALaterReleasesStructsUnlessTheyUseItsFields) {
  struct Later {
    llmc_request request;
    int64_t added;
  } requests[] = {{requestOf(prompts[0])}, {requestOf(prompts[1])}};
  requests[0].request.size = requests[1].request.size = sizeof(Later);
  llmc_results *results = nullptr;
  ASSERT_EQ(outcomeOf(llmc_generate(model, &requests[0].request, 2, nullptr, &results)), "success");
  EXPECT_EQ(tokensOf({results, llmc_results_free}, 1), answers[1]);

  requests[0].added = 1;
  EXPECT_THAT(attempt(requests[0].request), HasSubstr("usage: llmc_request sets a field that"));
}

} // namespace
} // namespace llmc::test
