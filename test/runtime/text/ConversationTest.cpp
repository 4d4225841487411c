#include "runtime/text/Conversation.h"

#include "runtime/text/ChatTemplate.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

namespace llmc::test {
namespace {

constexpr char kGreeting[] = R"({"messages": [{"role": "user", "content": "Hi"}]})";
constexpr char kWithTools[] = R"({"messages": [{"role": "user", "content": "Hi"}], "tools": []})";

/// The text, or else the error.
std::string render(const TextSource &source, std::string_view request) {
  const auto text = [&]() -> Result<std::string> {
    LLMC_ASSIGN(const auto chat, loadChatTemplate(source));
    LLMC_ASSIGN(const Conversation conversation, readConversation(OrderedJson::parse(request)));
    return chat->render(conversation, true);
  }();
  return text.ok() ? *text : text.status().message();
}

std::string renderWith(const char *source, std::string_view request) {
  return render({.chatTemplate = source}, request);
}

TEST(Conversation, KeysKeepTheirWrittenOrder) {
  EXPECT_EQ(renderWith("{{ messages[0].tool_calls | tojson }}{{ tools | tojson }}{{ extra }}",
                       R"({"messages": [{"role": "assistant", "tool_calls": [{"z": 1, "a": null}]}],
                           "tools": [{"y": 1, "b": 2}],
                           "chat_template_kwargs": {"extra": {"x": false, "c": 3}}})"),
            R"([{"z": 1, "a": null}][{"y": 1, "b": 2}]{'x': False, 'c': 3})");
}

TEST(Conversation, NullContentIsAbsentUnlessTheTemplateNeedsIt) {
  const char *request = R"({"messages": [{"role": "Assistant", "content": null}]})";
  EXPECT_EQ(renderWith("{{ messages[0] }}", request), "{'role': 'assistant'}");
  EXPECT_EQ(renderWith("{{ '<' + messages[0].content + '>' }}", request), "<>");
}

TEST(Conversation, ReasoningHasSeveralNames) {
  for (const std::string name : {"reasoning", "reasoning_content", "thinking"})
    EXPECT_EQ(renderWith("{{ messages[0].reasoning_content }}{{ messages[0].thinking }}",
                         R"({"messages": [{"role": "assistant", ")" + name + R"(": "a"}]})"),
              "aa");
}

TEST(Conversation, PartsAreJoinedForATemplateThatDoesNotReadThem) {
  const char *request = R"({"messages": [{"role": "user", "content":
      [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]})";
  EXPECT_EQ(renderWith("{% for p in messages[0].content %}({{ p.text }}){% endfor %}", request),
            "(a)(b)");
  for (const char *source : {"{{ messages[0].content }}", "{{ '' + messages[0].content }}",
                             "{{ messages[0].content if messages[0].content is string else '' }}"})
    EXPECT_EQ(renderWith(source, request), "a\nb") << source;
}

TEST(Conversation, RefusesByName) {
  const auto read = [](const std::string &message, const std::string &rest = "") {
    return readConversation(
        OrderedJson::parse(R"({"messages": [{"role": "user")" + message + "}]" + rest + "}"));
  };
  EXPECT_FAILURE(read(R"(, "content": [{"type": "image_url"}])"), "messages[0]", "image_url");
  EXPECT_FAILURE(read(R"(, "content": 5)"), "content", "5");
  EXPECT_FAILURE(read("", R"(, "tools": ["f"])"), "tools", "objects");
  EXPECT_FAILURE(read("", R"(, "chat_template_kwargs": [])"), "chat_template_kwargs", "object");
  EXPECT_FAILURE(read("", R"(, "chat_template_kwargs": {"messages": 1})"), "cannot be set");
}

TEST(Conversation, ToolsPickTheTemplateForThem) {
  const TemporaryFolder folder;
  folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]})");
  EXPECT_EQ(render({folder.path()}, kWithTools) + render({folder.path()}, kGreeting), "ab");
  folder.write("chat_template.jinja", "c");
  EXPECT_EQ(render({folder.path()}, kWithTools), "c");
  folder.write("additional_chat_templates/tool_use.jinja", "d");
  EXPECT_EQ(render({folder.path()}, kWithTools) + render({folder.path()}, kGreeting), "dc");
}

TEST(Conversation, AnAdaptersFilesGoFirstAndAreSaved) {
  const TemporaryFolder base, adapter, saved;
  base.write("tokenizer_config.json", R"({"bos_token": "a", "chat_template": "{{ bos_token }}1"})");
  const TextSource source{base.path(), adapter.path()};
  const auto expectBoth = [&](const char *text) {
    EXPECT_EQ(render(source, kGreeting), text);
    ASSERT_OK(writeOwnTextFiles(source, saved.path()));
    EXPECT_EQ(render({saved.path()}, kGreeting), text);
  };
  EXPECT_EQ(render(source, kGreeting), "a1");
  ASSERT_OK(writeOwnTextFiles(source, saved.path()));
  EXPECT_TRUE(is_empty(saved.path()));
  adapter.write("tokenizer_config.json", R"({"bos_token": "b"})");
  expectBoth("b1");
  adapter.write("chat_template.jinja", "{{ bos_token }}2");
  expectBoth("b2");
}

} // namespace
} // namespace llmc::test
