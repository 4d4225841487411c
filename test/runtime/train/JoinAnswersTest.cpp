// The work of joining answers, with a stand-in for the template that makes a token of each message.
#include "runtime/train/JoinAnswers.h"

#include "test/support/Expect.h"

namespace llmc::test {
namespace {

struct Joined {
  std::vector<EncodedRow> rows;
  size_t messagesRendered = 0;
};

/// Answers alternate with messages of `role`, after one question.
Joined join(size_t count, const char *role, int64_t maxInputs) {
  Conversation conversation;
  std::vector<size_t> answers;
  for (size_t index = 0; index < 2 * count; ++index) {
    conversation.messages.push_back({{"role", index == 0       ? "user"
                                              : index % 2 == 0 ? role
                                                               : "assistant"},
                                     {"content", index}});
    if (index % 2 == 1)
      answers.push_back(index);
  }
  Joined joined;
  const auto encode = [&](const Conversation &start) -> Result<EncodedRow> {
    joined.messagesRendered += start.messages.size();
    EncodedRow row{.promptLength = static_cast<int64_t>(start.messages.size()) - 1};
    for (const OrderedJson &message : start.messages)
      row.tokens.push_back(message["content"].get<int32_t>());
    return row;
  };
  joined.rows = *joinAnswers(conversation, answers, maxInputs, encode);
  return joined;
}

TEST(JoinAnswers, RendersInProportionToTheConversation) {
  constexpr size_t kAnswers = 1000;
  for (const char *role : {"user", "tool"}) {
    const Joined joined = join(kAnswers, role, 2 * kAnswers);
    ASSERT_EQ(joined.rows.size(), 1U);
    EXPECT_EQ(joined.rows[0].tokens.size(), 2 * kAnswers);
    EXPECT_EQ(joined.rows[0].example().targets(), int64_t{kAnswers});
    EXPECT_LT(joined.messagesRendered, 10 * kAnswers);
  }
}

TEST(JoinAnswers, NoticesAPromptThatDependsOnATurnOutsideItsWindow) {
  // Each answer has two tokens. The prompt holds the first, from message 6 until message 12.
  Conversation conversation;
  std::vector<size_t> answers;
  for (size_t index = 0; index < 14; ++index) {
    conversation.messages.push_back(
        {{"role", index % 2 == 0 ? "user" : "assistant"}, {"content", index}});
    if (index % 2 == 1)
      answers.push_back(index);
  }
  const auto encode = [](const Conversation &start) -> Result<EncodedRow> {
    EncodedRow row;
    for (const OrderedJson &message : start.messages)
      row.tokens.insert(row.tokens.end(), 2, message["content"].get<int32_t>());
    const bool opens = std::ranges::count(row.tokens, 6) > std::ranges::count(row.tokens, 12);
    row.promptLength = std::ssize(row.tokens) - (opens ? 1 : 2);
    return row;
  };
  const std::vector<EncodedRow> rows = *joinAnswers(conversation, answers, 100, encode);
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].example().targets(), 4 * 2 + 3 * 1);
}

TEST(JoinAnswers, StopsAtThePromptThatIsTooLong) {
  for (const char *role : {"user", "tool"}) {
    const Joined joined = join(1000, role, 19);
    ASSERT_EQ(joined.rows.size(), 2U);
    EXPECT_EQ(joined.rows[0].example().inputs(), 19);
    EXPECT_EQ(joined.rows[1].promptLength, 21);
    EXPECT_LT(joined.messagesRendered, 200U);
  }
}

} // namespace
} // namespace llmc::test
