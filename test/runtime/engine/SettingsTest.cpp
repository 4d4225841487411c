#include "runtime/model/RequestParser.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Defaults : public testing::Test {
protected:
  Result<GenerationSettings> read(std::string_view generationConfig) {
    folder.write("generation_config.json", generationConfig);
    return readGenerationDefaults(folder.path());
  }
  TemporaryFolder folder;
};

TEST_F(Defaults, AreGreedyWithoutAnyFile) {
  ASSERT_OK_AND_ASSIGN(const auto settings, readGenerationDefaults(folder.path()));
  EXPECT_FALSE(settings.samples());
  EXPECT_TRUE(settings.eosTokens.empty());
  EXPECT_EQ(settings.newTokenLimit(10), kDefaultNewTokens);
}

TEST_F(Defaults, SampleOnlyUnderDoSample) {
  EXPECT_EQ(read(R"({"temperature": 0.5})")->temperature, 0);
  EXPECT_EQ(read(R"({"do_sample": true, "temperature": 0.5})")->temperature, 0.5);
  ASSERT_OK_AND_ASSIGN(const auto settings, read("\xef\xbb\xbf{\"do_sample\": true,\r\n"
                                                 R"("temperature": null, "top_p": 0.25})"));
  EXPECT_EQ(settings.temperature, 1);
  EXPECT_EQ(settings.topK, 50);
  EXPECT_EQ(settings.topP, 0.25);
}

TEST_F(Defaults, TakeTheModelsEosOnlyIfTheyNameNone) {
  folder.write("config.json", R"({"eos_token_id": 2})");
  EXPECT_THAT(read("{}")->eosTokens, ElementsAre(2));
  EXPECT_THAT(read(R"({"eos_token_id": [7, 9]})")->eosTokens, ElementsAre(7, 9));
}

TEST_F(Defaults, CountThePromptInMaxLengthAlone) {
  EXPECT_EQ(read(R"({"max_length": 30})")->newTokenLimit(10), 20);
  EXPECT_EQ(read(R"({"max_length": 30, "max_new_tokens": 25})")->newTokenLimit(10), 25);
}

TEST_F(Defaults, NameWhatIsWrong) {
  EXPECT_FAILURE(read(R"({"top_p": 2})"), "generation_config.json", "top_p is 2", "0 to 1");
  EXPECT_FAILURE(read(R"({"eos_token_id": "</s>"})"), "eos_token_id", "</s>");
  EXPECT_FAILURE(read("[]"), "generation_config.json", "object");
}

TEST_F(Defaults, ComeFromTheModelsConfigOnlyWithoutAFileOfTheirOwn) {
  folder.write("config.json", R"({"repetition_penalty": 3.0, "min_length": 9})");
  EXPECT_EQ(readGenerationDefaults(folder.path())->repetitionPenalty, 3);
  EXPECT_EQ(readGenerationDefaults(folder.path())->minLength, 9);
  EXPECT_EQ(read("{}")->repetitionPenalty, 1);
}

TEST_F(Defaults, RefuseOnlyTheRequestsThatALackedOptionWouldChange) {
  EXPECT_OK(
      read(R"({"typical_p": 1.0, "sequence_bias": null, "do_sample": true})")->checkAllApply());
  EXPECT_FAILURE(read(R"({"forced_eos_token_id": 0})")->checkAllApply(),
                 "forced_eos_token_id is 0");
  ASSERT_OK_AND_ASSIGN(GenerationSettings settings, read(R"({"typical_p": 0.9})"));
  EXPECT_OK(settings.checkAllApply());
  settings.temperature = 1;
  EXPECT_FAILURE(settings.checkAllApply(), "generation_config.json", "typical_p is 0.9");
  EXPECT_FAILURE(settings.set("typical_p", 0.5), "typical_p is 0.5", "lacks");
  ASSERT_OK(settings.set("typical_p", false));
  EXPECT_OK(settings.checkAllApply());
}

TEST(Settings, RefuseAStopStringThatIsPartOfACharacter) {
  EXPECT_OK(GenerationSettings{.stop = {"é"}}.check());
  EXPECT_FAILURE(GenerationSettings{.stop = {"\xa9"}}.check(), "stop string", "UTF-8");
}

/// A tokenizer of the letters a to c, which adds the BOS 3, and a template that adds it too.
class Parser : public testing::Test {
protected:
  Parser() {
    folder.write("tokenizer.json", R"({
      "added_tokens": [{"id": 3, "content": "<s>", "special": true, "normalized": false,
                        "single_word": false, "lstrip": false, "rstrip": false}],
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2, "<s>": 3}, "merges": []},
      "post_processor": {"type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}},
                   {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [], "special_tokens": {"<s>": {"id": "<s>", "ids": [3], "tokens": ["<s>"]}}}})");
    folder.write("tokenizer_config.json", R"({"bos_token": "<s>", "chat_template":
      "{{ bos_token }}{% for turn in messages %}{{ turn.content }}c{% endfor %}"})");
  }
  RequestParser parser(ChatOptions chat = {}) const {
    return {{folder.path()}, 4, std::move(chat), {}};
  }
  Result<Request> read(const RequestParser &parser, std::string_view line) const {
    LLMC_ASSIGN(const OrderedJson object, parseOrderedJsonLine(line));
    Request request = base;
    LLMC_TRY(RequestParser::readSettings(object, request.settings));
    return parser.fromObject(object, request);
  }
  std::vector<int32_t> promptOf(std::string_view line, ChatOptions chat = {}) const {
    const Result<Request> request = read(parser(std::move(chat)), line);
    EXPECT_OK(request);
    return request.ok() ? request->prompt : std::vector<int32_t>();
  }
  TemporaryFolder folder;
  Request base{.settings = {.topK = 7}};
};

TEST_F(Parser, GivesTextAndChatOneBosAndTokensNone) {
  EXPECT_THAT(promptOf(R"({"tokens": [0, 1.0], "prompt": null})"), ElementsAre(0, 1));
  EXPECT_THAT(promptOf(R"({"prompt": "ab"})"), ElementsAre(3, 0, 1));
  EXPECT_THAT(promptOf(R"({"prompt": "ab"})", {true}), ElementsAre(3, 0, 1, 2));
  EXPECT_THAT(promptOf(R"({"messages": [{"role": "user", "content": "b"}]})"),
              ElementsAre(3, 1, 2));
}

TEST_F(Parser, AddsASystemMessageOnlyWhereThereIsNone) {
  EXPECT_THAT(promptOf(R"({"prompt": "b"})", {true, "a"}), ElementsAre(3, 0, 2, 1, 2));
  EXPECT_THAT(promptOf(R"({"messages": [{"role": "system", "content": "b"}]})", {true, "a"}),
              ElementsAre(3, 1, 2));
}

TEST_F(Parser, LaysALinesSettingsOverTheDefaults) {
  const RequestParser lines = parser();
  ASSERT_OK_AND_ASSIGN(const Request request,
                       read(lines, R"({"tokens": [1], "temperature": 2, "stop": "ab",
                         "seed": 18446744073709551615, "top_k": null, "max_new_tokens": 8.0})"));
  EXPECT_EQ(request.settings.temperature, 2);
  EXPECT_THAT(request.settings.stop, ElementsAre("ab"));
  EXPECT_EQ(request.settings.seed, UINT64_MAX);
  EXPECT_EQ(request.settings.topK, 7);
  EXPECT_EQ(request.settings.maxNewTokens, 8);
  EXPECT_EQ(read(lines, R"({"tokens": [1]})")->settings.temperature, 0);
}

TEST_F(Parser, NamesTheValueThatItRefuses) {
  const RequestParser lines = parser();
  EXPECT_FAILURE(read(lines, R"({"tokens": [1)"), "invalid JSON", "at column");
  EXPECT_FAILURE(read(lines, "[1, 2]"), "expected an object", "[1,2]");
  EXPECT_FAILURE(read(lines, "{}"), "none of");
  EXPECT_FAILURE(read(lines, R"({"tokens": [1], "prompt": "a"})"), "both");
  EXPECT_FAILURE(read(lines, R"({"tokens": [4294967297]})"), "4294967297", "0 to 3");
  EXPECT_FAILURE(read(lines, R"({"tokens": [-1]})"), "-1", "0 to 3");
  EXPECT_FAILURE(read(lines, R"({"tokens": [1.5]})"), "1.5");
  EXPECT_FAILURE(read(lines, R"({"prompt": ""})"), "empty");
  EXPECT_FAILURE(read(lines, R"({"prompt": 5})"), "prompt", "string", "5");
  EXPECT_FAILURE(read(lines, R"({"messages": ["a"]})"), "role", R"("a")");
  EXPECT_FAILURE(read(lines, R"({"prompt": "a", "top_k": "5"})"), "top_k", "integer", R"("5")");
  EXPECT_FAILURE(read(lines, R"({"prompt": "a", "seed": -1})"), "seed", "-1");
  EXPECT_FAILURE(read(lines, R"({"prompt": "a", "max\ntokens": 5})"), R"(key "max\ntokens")",
                 "max_new_tokens");
}

TEST_F(Parser, NeedsAWorkingTokenizerOnlyForText) {
  folder.write("tokenizer.json", "{");
  std::string warning;
  const RequestParser lines({folder.path()}, 4, {},
                            [&](const std::string &text) { warning = text; });
  EXPECT_THAT(warning, HasSubstr("tokenizer.json"));
  EXPECT_OK(read(lines, R"({"tokens": [1]})"));
  EXPECT_FAILURE(lines.fromText("a", {}), "needs a tokenizer", "tokenizer.json");
}

} // namespace
} // namespace llmc::test
