#include "runtime/decode/AnswerText.h"
#include "test/support/Expect.h"

namespace llmc::test {
namespace {

class StopStrings : public testing::Test {
protected:
  enum Token : uint8_t { kA, kB, kEnd };

  /// The text that is settled after each token, and "!" once it has stopped.
  static std::string trace(const std::string &stop, const std::vector<int32_t> &tokens) {
    const auto tokenizer = parseTokenizer(R"({
      "added_tokens": [{"id": 2, "content": "<end>", "special": true}], "decoder": {"type": "Fuse"},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "<end>": 2}, "merges": []}})");
    AnswerText text(**tokenizer, {}, {&stop, 1});
    std::string seen;
    for (const int32_t token : tokens) {
      text.push(token);
      seen += fmt::format("{}{},", text.settled(), text.stopped() ? "!" : "");
    }
    return seen;
  }
};

TEST_F(StopStrings, MatchSpecialTokensThatTheAnswerLeavesOut) {
  EXPECT_EQ(trace("<end>", {kA, kEnd}), "a,a!,");
  EXPECT_EQ(trace("a<end>b", {kB, kA, kEnd, kB}), "b,b,b,b!,");
  EXPECT_EQ(trace("a<end>b", {kA, kEnd, kA, kB}), ",,a,aab,");
  EXPECT_EQ(trace("nd>b", {kA, kEnd, kB}), "a,a,a!,");
}

TEST_F(StopStrings, DoNotMatchAcrossASpecialToken) {
  EXPECT_EQ(trace("ab", {kA, kEnd, kB, kB, kB, kB, kA, kB}), ",a,ab,abb,abbb,abbbb,abbbb,abbbb!,");
}

} // namespace
} // namespace llmc::test
