#include "runtime/base/Files.h"
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Conversation.h"
#include "runtime/text/Tokenizer.h"
#include "test/runtime/text/Fixtures.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

namespace llmc::test {
namespace {

void writeTokenizer(const TemporaryFolder &folder, const std::string &style, int fillers = 0) {
  Json file = Json::parse(*readFile(textFixture("tokenizers") / (style + ".json"), 1 << 20));
  Json &vocabulary = file["model"]["vocab"];
  for (int index = 0; index < fillers; ++index)
    vocabulary.emplace(fmt::format("filler{}", index), vocabulary.size());
  folder.write("tokenizer.json", file.dump());
}

TEST(TokenizerConfig, MeansWhatItMeansToAutoTokenizer) {
  const auto answers = readJsonLines<OrderedJson>(textFixture("tokenizers/configs.jsonl"));
  ASSERT_FALSE(answers.empty());
  for (const OrderedJson &answer : answers) {
    SCOPED_TRACE(answer["name"].get<std::string>());
    const TemporaryFolder folder;
    writeTokenizer(folder, answer["style"], answer.value("fillers", 0));
    for (const auto &file : answer["files"].items())
      folder.write(file.key(), file.value().dump());
    const TextSource source{folder.path(), {}, answer["template"].get<std::string>()};

    ASSERT_OK_AND_ASSIGN(const auto tokenizer, loadTokenizer(source));
    for (const OrderedJson &given : answer["cases"]) {
      const std::vector<int32_t> ids = given["ids"];
      EXPECT_EQ(*tokenizer->encode(given["text"].get<std::string>(), true), ids) << given["text"];
      EXPECT_EQ(tokenizer->decode(ids), given["decoded"].get<std::string>());
    }
    ASSERT_OK_AND_ASSIGN(const auto chat, loadChatTemplate(source));
    EXPECT_EQ(*chat->render({OrderedJson::array({chatMessage("user", "")})}, false),
              answer["rendered"].get<std::string>());
  }
}

TEST(TokenizerConfig, RefusesByName) {
  const TemporaryFolder folder;
  writeTokenizer(folder, "gpt2");
  for (const auto &[settings, cause] :
       {std::pair{R"({"tokenizer_class": "CohereTokenizer"})", "CohereTokenizer"},
        {R"({"added_tokens_decoder": {"one": {"content": "a"}}})", R"("one" is no id)"},
        {R"({"eos_token": 5})", "eos_token"},
        {R"({"legacy": "no"})", "legacy"},
        {R"({"clean_up_tokenization_spaces": true,
             "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": true})",
         "clean_up"}}) {
    folder.write("tokenizer_config.json", settings);
    EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer_config.json", cause);
  }
  folder.write("tokenizer_config.json", R"({"sanitize_control_tokens": true})");
  EXPECT_FAILURE(loadChatTemplate({folder.path(), {}, "a"}), "sanitize_control_tokens");
}

} // namespace
} // namespace llmc::test
