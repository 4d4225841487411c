#include "runtime/text/Tokenizer.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/tokenizer/Bpe.h"
#include "test/runtime/text/Fixtures.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using Ids = std::vector<int32_t>;
using testing::ElementsAre;

Json readStyle(const std::string &style) {
  return Json::parse(std::ifstream(textFixture("tokenizers") / (style + ".json")));
}

/// The tokenizer of `style`, with a JSON merge patch applied to its file.
Result<std::unique_ptr<Tokenizer>> load(const std::string &style, std::string_view patch = "{}") {
  Json file = readStyle(style);
  file.merge_patch(Json::parse(patch));
  return parseTokenizer(file.dump());
}

Ids idsOf(const std::string &style, std::initializer_list<const char *> tokens) {
  const Json vocabulary = readStyle(style)["model"]["vocab"];
  Ids ids;
  for (const char *token : tokens)
    ids.push_back(vocabulary.at(token));
  return ids;
}

std::vector<std::string> streamed(const Tokenizer &tokenizer, const Ids &context, const Ids &ids) {
  const std::unique_ptr<TextStream> stream = tokenizer.stream(context);
  std::vector<std::string> pieces;
  for (const int32_t id : ids)
    pieces.push_back(stream->push(id));
  pieces.push_back(stream->finish());
  return pieces;
}

class TokenizerAnswers : public testing::TestWithParam<Json> {};

TEST_P(TokenizerAnswers, EqualThoseOfTheTokenizersLibrary) {
  Json file = readStyle(GetParam()["style"]);
  file.update(GetParam()["changes"]);
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, parseTokenizer(file.dump()));
  for (const Json &answer : GetParam()["cases"]) {
    const Ids ids = answer["ids"];
    if (answer.contains("text")) {
      const std::string text = answer["text"];
      ASSERT_OK_AND_ASSIGN(const Ids encoded, tokenizer->encode(text, answer.contains("framed")));
      EXPECT_EQ(encoded, ids) << answer["text"];
    }
    if (answer.contains("decoded")) {
      EXPECT_EQ(tokenizer->decode(ids), answer["decoded"].get<std::string>());
      std::string joined;
      for (const std::string &piece : streamed(*tokenizer, {}, ids)) {
        EXPECT_OK(checkUtf8(piece));
        joined += piece;
      }
      EXPECT_EQ(joined, answer["decoded"].get<std::string>());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Styles, TokenizerAnswers,
                         testing::ValuesIn(readJsonLines(textFixture("tokenizers/answers.jsonl"))),
                         [](const auto &info) -> std::string { return info.param["name"]; });

TEST(Tokenizer, ByteFallbackWorksBothWays) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("gemma"));
  const Ids bytes = idsOf("gemma", {"<0xF0>", "<0x9F>", "<0x99>", "<0x82>"});
  ASSERT_OK_AND_ASSIGN(const Ids ids, tokenizer->encode("🙂", false));
  EXPECT_EQ(ids, bytes);
  EXPECT_EQ(tokenizer->decode(bytes), "🙂");
}

TEST(Tokenizer, WordStartMarkerAfterAnAddedTokenFollowsTheFile) {
  ASSERT_OK_AND_ASSIGN(const auto always, load("llama2"));
  ASSERT_OK_AND_ASSIGN(const auto firstOnly, load("mistral"));
  EXPECT_EQ(*always->encode("</s>你", false), idsOf("llama2", {"</s>", "▁", "你"}));
  EXPECT_EQ(*firstOnly->encode("</s>你", false), idsOf("mistral", {"</s>", "你"}));
  EXPECT_EQ(*firstOnly->encode("你", false), idsOf("mistral", {"▁", "你"}));
}

TEST(Tokenizer, StreamHoldsBackAnIncompleteCharacterAndFlushesIt) {
  ASSERT_OK_AND_ASSIGN(const auto fallback, load("llama2"));
  const Ids bytes = idsOf("llama2", {"<0x0A>", "<0xC3>", "<0xA9>", "<0xF0>", "<0x9F>"});
  EXPECT_THAT(streamed(*fallback, {}, bytes), ElementsAre("\n", "", "é", "", "", "\uFFFD\uFFFD"));
  EXPECT_EQ(fallback->decode(bytes), "\né\uFFFD\uFFFD");

  ASSERT_OK_AND_ASSIGN(const auto byteLevel, load("gpt2"));
  EXPECT_THAT(streamed(*byteLevel, {}, idsOf("gpt2", {"Ã", "©", "ð", "Ł"})),
              ElementsAre("", "é", "", "", "\uFFFD"));
}

TEST(Tokenizer, StreamKeepsTheSpaceThatFollowsAPrompt) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("llama2"));
  const Ids word = idsOf("llama2", {"▁", "a"});
  EXPECT_THAT(streamed(*tokenizer, idsOf("llama2", {"<s>"}), word), ElementsAre("", "a", ""));
  EXPECT_THAT(streamed(*tokenizer, word, word), ElementsAre(" ", "a", ""));
}

TEST(Tokenizer, APromptHasOneBos) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("mistral"));
  EXPECT_EQ(*tokenizer->encodePrompt("你"), idsOf("mistral", {"<s>", "▁", "你"}));
  for (const char *text : {"<s>a", "<s><s>a"})
    EXPECT_EQ(*tokenizer->encodePrompt(text), idsOf("mistral", {"<s>", "a"}));
}

/// The copies of a line have the same ids from the second on, so a short text shows a long one's.
TEST(Tokenizer, ALongTextHasNoTraceOfItsWindows) {
  const std::string line = "The 12345 cafés,   你好 🙂 </s> weren't\tthere.\n\nX";
  for (const char *style : {"gpt2", "llama2", "mistral", "qwen"}) {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, load(style));
    const Ids two = *tokenizer->encode(line + line, false);
    Ids wanted = *tokenizer->encode(line + line + line, false);
    const auto end = std::ranges::mismatch(two, wanted).in2;
    const Ids period(end - (std::ssize(wanted) - std::ssize(two)), end), last(end, wanted.end());
    wanted.erase(end, wanted.end());
    std::string text = line + line + line;
    for (; text.size() < (9 << 18); text += line)
      wanted.insert(wanted.end(), period.begin(), period.end());
    wanted.insert(wanted.end(), last.begin(), last.end());
    ASSERT_OK_AND_ASSIGN(const Ids ids, tokenizer->encode(text, false));
    EXPECT_TRUE(ids == wanted) << style;
  }
}

TEST(Tokenizer, IdsWithoutATokenDecodeToNothing) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("qwen"));
  EXPECT_EQ(tokenizer->decode(Ids{151'935, idsOf("qwen", {"a"})[0], -1, INT32_MAX}), "a");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("gpt2"));
  EXPECT_FAILURE(tokenizer->encode("caf\xE9 noir", false), "UTF-8", "0xE9 at offset 3");
  for (const char *text :
       {"\x80", "\xC0\xAF", "\xE0\x80\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xF0\x9F\x99"})
    EXPECT_FAILURE(tokenizer->encode(text, false), "UTF-8", "offset 0");
}

// A quadratic step would make this run for hours.
TEST(Tokenizer, EncodesAHugeWord) {
  for (const char *style : {"llama3", "llama2"}) {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, load(style));
    for (const char letter : {'a', ' '}) {
      const std::string word(1 << 20, letter);
      ASSERT_OK_AND_ASSIGN(const Ids ids, tokenizer->encode(word, false));
      EXPECT_LT(ids.size(), word.size() / 2 + 2);
      EXPECT_TRUE(tokenizer->decode(ids) == word);
    }
  }
}

// With merges ranked from the right, the last character decides how the whole word pairs up, so
// every window has to go back over all the earlier ones.
TEST(Tokenizer, LongWordWhoseEndDecidesItsStart) {
  for (const int32_t length : {3000, 3001}) {
    std::vector<std::string> letters(length);
    tokenizer::Vocabulary vocabulary(2 * letters.size());
    std::string word;
    for (int32_t at = 0; at < length; ++at) {
      appendUtf8(letters[at], U'一' + at);
      word += letters[at];
      vocabulary.add(letters[at], at);
      if (at > 0)
        vocabulary.add(letters[at - 1] + letters[at], length + at - 1);
    }
    tokenizer::BpeModel model(std::move(vocabulary), {}, length);
    for (int32_t at = length - 1; at > 0; --at)
      ASSERT_OK(model.addMerge(letters[at - 1], letters[at]));

    Ids expected(length % 2, 0);
    for (int32_t at = length % 2; at < length; at += 2)
      expected.push_back(length + at);
    Ids ids;
    tokenizer::BpeEncoder(model).encode(word, ids);
    EXPECT_EQ(ids, expected);
  }
}

TEST(Tokenizer, RefusesByNameWhatItDoesNotSupport) {
  const std::pair<const char *, const char *> refusals[] = {
      {R"({"model": {"type": "Unigram"}})", R"(model: type "Unigram" is not supported)"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"normalizer": {"type": "Lowercase"}})", R"(normalizer: "Lowercase")"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer: "Whitespace")"},
      {R"({"post_processor": {"type": "BertProcessing"}})", R"(post_processor: "BertProcessing")"},
      {R"({"decoder": {"type": "WordPiece"}})", R"(decoder: "WordPiece")"},
      {R"({"decoder": {"decoders": [{"type": "Strip"}]}})", "the supported order"},
      {R"({"pre_tokenizer": {"prepend_scheme": "last"}})", R"(prepend_scheme "last")"}};
  for (const auto &[patch, message] : refusals)
    EXPECT_FAILURE(load("mistral", patch), message);
}

TEST(Tokenizer, NamesWhatIsWrongInADamagedFile) {
  const std::pair<const char *, const char *> faults[] = {
      {R"({"model": null})", "not a tokenizer file"},
      {R"({"model": {"merges": ["a b", "a nothing"]}})", R"(merges[1]: "nothing" is not in)"},
      {R"({"model": {"merges": [["z", "z"]]}})", R"(merges[0]: "zz" is not in)"},
      {R"({"model": {"merges": ["a b c"]}})", "two tokens"},
      {R"({"model": {"merges": [["a"]]}})", "merges[0]"},
      {R"({"model": {"merges": null}})", R"("merges" must be a list)"},
      {R"({"model": {"vocab": {"a": 4194304}}})", "from 0 to 4194303, not 4194304"},
      {R"({"model": {"vocab": {"\n": -1}}})", "not -1"},
      {R"({"model": {"unk_token": "<?>"}})", R"(unk_token "<?>")"},
      {R"({"added_tokens": [{"content": 5}]})", R"("content" must be a string)"},
      {R"({"post_processor": {"single": []}})", "the text once"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Removed", "pattern": {"Regex": "("}}})",
       "invalid regular expression"}};
  for (const auto &[patch, message] : faults)
    EXPECT_FAILURE(load("mistral", patch), message);
}

TEST(Tokenizer, StopsAnExponentialPattern) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load("gemma", R"({"pre_tokenizer":
      {"pattern": {"String": null, "Regex": "(a|aa)+\\1$"}}})"));
  EXPECT_FAILURE(tokenizer->encode(std::string(80, 'a') + "b", false), "regular expression");
}

TEST(Tokenizer, LoadsFromAFolder) {
  const TemporaryFolder folder;
  EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer.json", "No such file");
  folder.write("tokenizer.model", "");
  EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer.model", "save_pretrained");
  folder.write("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer.json", "Git LFS");
  folder.write("tokenizer.json", std::string(1000, '['));
  EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer.json", "nested");
  folder.write("tokenizer.json", readStyle("gpt2").dump().substr(0, 1000));
  EXPECT_FAILURE(loadTokenizer({folder.path()}), "tokenizer.json", "invalid JSON");
  folder.write("tokenizer.json", "\xEF\xBB\xBF" + readStyle("gpt2").dump() + "\r\n");
  EXPECT_OK(loadTokenizer({folder.path()}));
}

} // namespace
} // namespace llmc::test
