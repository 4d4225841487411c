#include "runtime/text/ChatTemplate.h"

#include "runtime/base/Files.h"
#include "runtime/text/Conversation.h"
#include "test/runtime/text/Fixtures.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

namespace llmc::test {
namespace {

OrderedJson greeting() { return OrderedJson::parse(R"([{"role": "user", "content": "Hi"}])"); }

Result<std::string> render(std::string_view source, const OrderedJson &messages = greeting()) {
  LLMC_ASSIGN(const auto chat,
              parseChatTemplate(source, Json{{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
  LLMC_ASSIGN(const Conversation conversation, readConversation({{"messages", messages}}));
  return chat->render(conversation, true);
}

std::string renderFolder(const TemporaryFolder &folder) {
  const auto chat = loadChatTemplate({folder.path()});
  return chat.ok() ? *(*chat)->render({greeting()}, true) : chat.status().message();
}

std::string repeated(std::string_view text, int count) {
  std::string joined;
  while (count-- > 0)
    joined += text;
  return joined;
}

TEST(ChatTemplate, CallsReachTemplatesThatWantAnotherForm) {
  OrderedJson turn = OrderedJson::parse(R"([{"role": "assistant", "content": null, "tool_calls":
      [{"function": {"name": "f", "arguments": {"a": 1}}}]}])");
  ASSERT_OK_AND_ASSIGN(const std::string asSent,
                       render("{% set m = messages[0] %}{% if m.content is none %}"
                              "{{ '>' + m.tool_calls[0].function.arguments }}{% endif %}",
                              turn));
  EXPECT_EQ(asSent, R"(>{"a":1})");

  turn[0].update({{"content", "Let me see."}, {"reasoning", "Hm."}});
  ASSERT_OK_AND_ASSIGN(const std::string joined,
                       render("{% set m = messages[0] %}{% if m.content and m.thinking %}"
                              "{{ raise_exception('both') }}{% endif %}{{ m.thinking }}",
                              turn));
  EXPECT_EQ(joined, "Hm.\nLet me see.");
}

TEST(ChatTemplate, RendersAsTransformersDoes) {
  const auto answers = readJsonLines<OrderedJson>(textFixture("templates/answers.jsonl"));
  ASSERT_FALSE(answers.empty());
  for (const OrderedJson &answer : answers) {
    SCOPED_TRACE(answer.dump());
    std::string source = answer.value("source", "");
    if (answer.contains("file")) {
      ASSERT_OK_AND_ASSIGN(
          source, readFile(textFixture("templates") / answer["file"].get<std::string>(), 1 << 20));
    }
    const Result<std::string> text = render(source, answer["messages"]);
    if (answer.contains("error"))
      EXPECT_FAILURE(text, "chat template: line ");
    else
      EXPECT_EQ(text.ok() ? *text : text.status().message(), answer["text"].get<std::string>());
  }
}

TEST(ChatTemplate, ErrorsNameTheLineAndTheCause) {
  const std::pair<const char *, const char *> errors[] = {
      {"a\n{{ raise_exception('No system role') }}", "line 2: No system role"},
      {"\n\n{{ 'a' + messages[0].name }}",
       R"(line 3: cannot apply + to a string and the undefined "name")"},
      {"{% include 'other' %}", R"(the tag "include" is not supported)"},
      {"{{ 'a' | wordwrap }}", R"(the filter "wordwrap" is not supported)"},
      {"{% for i in [] %}\n{{ 'a' is tidy }}{% endfor %}", R"(line 2: Jinja has no test "tidy")"},
      {"{{ 'a'.zfill(3) }}", R"(the method "zfill" of a string is not supported)"},
      {"{{ 1 | tojson(default=true) }}", R"(the argument "default" is not supported)"},
      {"{{ '{:,}'.format(1) }}", R"(the format "{:,}" is not supported)"},
      {"{{ messages[0].items }}", R"(cannot print the method "items")"},
      {"{% set g = [1, 2] | select %}{{ g | first }}{{ g | first }}", "generator"},
      {"{{ 'a' is sameas 'a' }}", "sameas is not supported for a string"},
      {"{% set n = namespace() %}{% for i in [1] %}{% set n.l = loop %}{% endfor %}{{ n.l.index }}",
       "after its end"},
      {"{% set n = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set n.f = f %}"
       "{% endwith %}{{ n.f() }}",
       "after the end of its scope"},
      {"{% if true %}\na", R"(line 2: expected "endif", found the end)"},
      {"{% for a in [] %}{% endif %}", R"(expected "endfor", found "endif")"},
      {"{% endfor %}", "nothing to end"},
      {"{% break %}", "outside a loop"},
      {"{{ 1 + }}", "expected an expression"},
      {"{{ 'a }}", "string is not closed"},
      {"{{ a", "tag is not closed"},
      {"{# a", "comment is not closed"},
      {"caf\xE9", "not valid UTF-8"}};
  for (const auto &[source, message] : errors)
    EXPECT_FAILURE(render(source), message);
}

TEST(ChatTemplate, RunawayTemplatesStop) {
  const std::string start = "{% set n = namespace(v='ab') %}{% for i in range(999) %}";
  EXPECT_FAILURE(render(start + "{% set n.v = n.v + n.v %}{% endfor %}"), "limit");
  EXPECT_FAILURE(render(start + "{% set n.v = [n.v, n.v] %}{% endfor %}"), "limit");
  EXPECT_FAILURE(render(start + "{% set n.v = [n.v] %}{% endfor %}"), "nested", "128");
  EXPECT_FAILURE(render(repeated(start, 4) + repeated("{% endfor %}", 4)), "more work");
  EXPECT_FAILURE(render("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "nested");
  EXPECT_FAILURE(render("{{ range(1000000000000) }}"), "limit");
  EXPECT_FAILURE(render("{{ [1] | tojson(indent=1000000000000) }}"), "limit");
  EXPECT_FAILURE(render("{{ 9223372036854775807 + 1 }}"), "64 bits");
  EXPECT_FAILURE(render(start + "{% set n.v = [n.v].count %}{% endfor %}"), "nested");
  EXPECT_FAILURE(render("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}"), "nested");
  EXPECT_FAILURE(render("{{ 'a' | map(*['map'] * 9999) | list }}"), "limit");
  EXPECT_FAILURE(render("{{ range(9999) | select('in', range(9999)) | list }}"), "more work");
  EXPECT_FAILURE(render("{{ ([[1] * 99] * 999) | sum(start=[]) }}"), "more work");
  for (const char *huge :
       {"'a' * 10 ** 12", "[1] * 10 ** 12", "'%999999999999s' % 1", "'{:999999999999}'.format(1)",
        "'a' | indent(10 ** 12)", "('a' * 9999).replace('', 'b' * 9999)"})
    EXPECT_FAILURE(render(fmt::format("{{{{ {} }}}}", huge)), "limit");
  EXPECT_FAILURE(render("{{ 2 ** 64 }}"), "64 bits");
  EXPECT_FAILURE(render("{% for " + repeated("(", 20'000) + " %}"), "nested");
  for (const char *opening : {"(", "-", "not ", "1 + ", "a|b|"})
    EXPECT_FAILURE(render("{{ " + repeated(opening, 20'000) + "1 }}"), "nested");
  EXPECT_FAILURE(render(repeated("{% if 1 %}", 20'000)), "nested");
}

TEST(ChatTemplate, LongConversationsStayWithinTheLimits) {
  Json messages;
  for (int turn = 0; turn < 4001; ++turn)
    messages.push_back({{"role", turn % 2 ? "assistant" : "user"}, {"content", "Hi"}});
  for (const char *name : {"alternating.jinja", "headers.jinja", "reasoning.jinja"}) {
    ASSERT_OK_AND_ASSIGN(const auto source, readFile(textFixture("templates") / name, 1 << 20));
    EXPECT_OK(render(source, messages));
  }
}

TEST(ChatTemplate, RefusesWhatIsNoConversation) {
  EXPECT_FAILURE(render("", "Hi"), "expected a list");
  EXPECT_FAILURE(render("", Json::array()), "at least 1 message");
  EXPECT_FAILURE(render("", Json::parse(R"([{"role": "user"}, "Hi"])")), "messages[1]", "role");
  OrderedJson latin1 = greeting();
  latin1[0]["content"] = "caf\xE9";
  EXPECT_FAILURE(render("", latin1), "UTF-8", "offset 3");
}

TEST(ChatTemplate, IsFoundWhereverTransformersSavesIt) {
  const TemporaryFolder folder;
  EXPECT_FAILURE(loadChatTemplate({folder.path()}), "no chat template");
  folder.write("tokenizer_config.json", R"({"chat_template": "{{ bos_token }}a{{ pad_token }}",
      "bos_token": {"content": "<s>"}, "pad_token": null})");
  EXPECT_EQ(renderFolder(folder), "<s>a");
  folder.write("special_tokens_map.json", R"({"bos_token": "<old>"})");
  EXPECT_EQ(renderFolder(folder), "<old>a");
  folder.write("tokenizer_config.json", R"({"added_tokens_decoder": {}, "bos_token": "<s>",
      "chat_template": [{"name": "tool_use", "template": "b"},
                        {"name": "default", "template": "{{ bos_token }}c"}]})");
  EXPECT_EQ(renderFolder(folder), "<s>c");
  folder.write("chat_template.jinja", "\xEF\xBB\xBF{{ bos_token }}\r\nd\r\n");
  EXPECT_EQ(renderFolder(folder), "<s>\nd");
  folder.write("chat_template.jinja", "{% raw %}");
  EXPECT_FAILURE(loadChatTemplate({folder.path()}), "chat_template.jinja", "line 1", "raw");
}

} // namespace
} // namespace llmc::test
