#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Conversation.h"
#include "runtime/text/Unicode.h"
#include "test/fuzz/Fuzz.h"

namespace llmc::test {

void fuzz(std::string_view input) {
  static const Json config = *parseJson(R"({"bos_token": "<s>", "eos_token": "</s>"})");
  static const Conversation conversation = *readConversation(*parseOrderedJson(R"({"messages": [
      {"role": "user", "content": " Grüße 🙂"},
      {"role": "assistant", "content": "<think>a</think>b",
       "tool_calls": [{"id": 1, "function": {"name": "f", "arguments": {"x": [1.5, null]}}}]}]})"));
  const auto chat = parseChatTemplate(input, config);
  if (!accepted(chat.status()))
    return;
  const Result<std::string> prompt = (*chat)->render(conversation, true);
  if (accepted(prompt.status()))
    require(checkUtf8(*prompt).ok(), "a prompt is UTF-8");
}

} // namespace llmc::test
