// Training rows and their loss masks against a reference that runs no template and no tokenizer: it
// spells each row from the parts that a style is made of, with a token for each character.
#include "runtime/base/Json.h"
#include "runtime/train/Dataset.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

#include <random>

namespace llmc::test {
namespace {

constexpr std::string_view kSpecials[] = {"<s>",     "</s>",     "<turn>", "<end>",
                                          "<think>", "</think>", "<tool>", "<eom>"};
constexpr int32_t kBos = 128, kEos = 129, kEnd = 131, kEom = 135;

std::string spell(std::span<const int32_t> tokens) {
  std::string text;
  for (const int32_t token : tokens)
    text += token < kBos ? std::string(1, static_cast<char>(token))
                         : fmt::format("‹{}›", kSpecials[token - kBos]);
  return text;
}

std::string special(std::string_view name) { return fmt::format("‹<{}>›", name); }

struct Message {
  std::string role, content, reasoning, call;
  bool learnt = true;
};

struct Style {
  bool stopsAtEnd;         ///< <end> and <eom> are among the model's EOS ids.
  bool promptOpensThought; ///< The generation prompt ends in <think>.
  bool forgetsReasoning;   ///< Only the last turn shows it.
  bool marksLastQuestion;  ///< A question changes once it is answered.
  bool callsEndOwnWay;     ///< In <eom>.
  bool endsWithEos;        ///< A finished conversation gets </s>.
  bool tokenizerAddsEos;
  bool spacesPrompt; ///< The generation prompt has blanks that a turn's header lacks.

  std::string jinja() const {
    const auto when = [](bool on, const char *text) { return std::string(on ? text : ""); };
    return "{{ bos_token }}{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{{ mode }}"
           "{% for m in messages %}<turn>{{ m.role }}:" +
           when(marksLastQuestion, "{% if loop.last and m.role == 'user' %}!{% endif %}") +
           "{% if m.reasoning_content" + when(forgetsReasoning, " and loop.last") +
           " %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ '' + m.content }}"
           "{% for c in m.tool_calls %}<tool>{{ c.arguments | tojson }}{% endfor %}" +
           (callsEndOwnWay ? "{{ '<eom>' if m.tool_calls else '<end>' }}" : "<end>") +
           "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}" + when(spacesPrompt, "  ") +
           "<turn>assistant:" + when(promptOpensThought, "<think>") + "{% else %}" +
           when(endsWithEos, "</s>") + "{% endif %}";
  }

  std::string body(const Message &message, bool last) const {
    std::string text = marksLastQuestion && last && message.role == "user" ? "!" : "";
    if (!message.reasoning.empty() && (last || !forgetsReasoning))
      text += special("think") + message.reasoning + special("/think");
    return text + message.content + (message.call.empty() ? "" : special("tool") + message.call);
  }

  std::string ending(const Message &message) const {
    return special(callsEndOwnWay && !message.call.empty() ? "eom" : "end");
  }

  /// The context, a bar, and the targets.
  std::string row(const std::string &opening, std::span<const Message> earlier,
                  const Message &answer) const {
    std::string text = special("s") + opening;
    for (const Message &message : earlier)
      text += special("turn") + message.role + ":" + body(message, &message == &earlier.back()) +
              ending(message) + "\n";
    text += (spacesPrompt ? "  " : "") + special("turn") + "assistant:";

    std::string targets = body(answer, true);
    if (promptOpensThought && !answer.reasoning.empty()) {
      text += special("think");
      targets.erase(0, special("think").size());
    }
    if (stopsAtEnd)
      targets += ending(answer);
    else if (endsWithEos)
      targets += ending(answer) + "\n" + special("/s");
    else
      targets += (ending(answer) == special("eom") ? ending(answer) : "") + special("/s");
    return text + "|" + targets;
  }
};

/// Each turn of a conversation joins the row before it, if its context starts with all of that.
std::vector<std::string> joined(std::span<const std::string> turns) {
  std::vector<std::string> rows;
  std::string before;
  for (const std::string &turn : turns) {
    if (!rows.empty() && turn.starts_with(before))
      rows.back() += "|" + turn.substr(before.size());
    else
      rows.push_back(turn);
    before = turn;
    std::erase(before, '|');
  }
  return rows;
}

class Rows : public testing::Test {
protected:
  void writeModel(const Style &style) const {
    Json vocabulary, added, single = Json::parse(R"([{"SpecialToken": {"id": "<s>"}},
        {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}])");
    for (int code = 0; code < kBos; ++code)
      vocabulary[std::string(1, static_cast<char>(code))] = code;
    for (const std::string_view name : kSpecials)
      added.push_back({{"content", name}, {"special", true}});
    if (!style.tokenizerAddsEos)
      single.erase(2);
    Json file = Json::parse(R"({"model": {"merges": []}, "post_processor": {
        "type": "TemplateProcessing",
        "special_tokens": {"<s>": {"ids": [128]}, "</s>": {"ids": [129]}}}})");
    file["model"]["vocab"] = vocabulary;
    file["added_tokens"] = added;
    file["post_processor"]["single"] = single;
    folder.write("tokenizer.json", file.dump());
    folder.write("tokenizer_config.json", R"({"bos_token": "<s>"})");
    folder.write("chat_template.jinja", style.jinja());
    const Json ends = style.stopsAtEnd ? Json{kEos, kEnd, kEom} : Json(kEos);
    folder.write("generation_config.json", Json::object({{"eos_token_id", ends}}).dump());
  }

  /// A bar stands wherever context turns into targets, or back.
  Result<std::vector<std::string>> read(const std::string &data,
                                        bool rowForEachTurn = false) const {
    folder.write("data", data);
    LLMC_ASSIGN(const Dataset dataset, readDataset({.files = {folder.path() / "data"},
                                                    .text = {folder.path()},
                                                    .vocabulary = 256,
                                                    .maxInputs = 4096,
                                                    .rowForEachTurn = rowForEachTurn}));
    std::vector<std::string> rows;
    for (int64_t index = 0; index < dataset.size(); ++index) {
      const auto [tokens, firstTarget, gaps, noise] = dataset[index];
      std::string row = spell(tokens.first(firstTarget)) + "|";
      int64_t at = firstTarget;
      for (const auto [begin, end] : gaps) {
        row += spell(tokens.subspan(at, begin - at)) + "|";
        row += spell(tokens.subspan(begin, end - begin)) + "|";
        at = end;
      }
      rows.push_back(row + spell(tokens.subspan(at)));
    }
    return rows;
  }

  bool coin() { return random() % 2 == 0; }

  std::string word() {
    std::string text;
    for (size_t length = 1 + random() % 6; text.size() < length;)
      text += "ab <t:"[random() % 6];
    return text;
  }

  Message anyMessage(bool first) {
    constexpr const char *kRoles[] = {"system", "user", "user", "tool", "assistant", "assistant"};
    Message message{kRoles[random() % (first ? 3 : 6)], word()};
    if (message.role != "assistant")
      return message;
    message.reasoning = coin() ? word() : "";
    message.call = coin() ? fmt::format(R"({{"z": "{}", "a": 1}})", word()) : "";
    if (!message.call.empty() && coin())
      message.content.clear();
    message.learnt = random() % 4 != 0;
    return message;
  }

  /// In one of the ways that data sets have.
  OrderedJson write(const Message &message) {
    OrderedJson json{{"role", message.role}};
    if (coin())
      json["role"] = static_cast<char>(std::toupper(message.role[0])) + message.role.substr(1);
    if (!message.content.empty() && coin())
      json["content"][0] = {{"type", "text"}, {"text", message.content}};
    else if (!message.content.empty() || coin())
      json["content"] = message.content;
    else if (coin())
      json["content"] = nullptr;
    if (!message.reasoning.empty())
      json[coin() ? "reasoning" : "reasoning_content"] = message.reasoning;
    if (!message.call.empty())
      json["tool_calls"][0]["arguments"] = OrderedJson::parse(message.call);
    if (!message.learnt || coin())
      json["weight"] = message.learnt ? 1 : 0;
    return json;
  }

  /// Returns the row of each turn.
  std::vector<std::string> addConversation(const Style &style, size_t leastMessages,
                                           std::string &data) {
    std::vector<std::string> rows;
    OrderedJson row;
    std::string opening;
    if (coin()) {
      opening = R"({"y": 1, "b": 2})";
      row["tools"][0] = OrderedJson::parse(opening);
    }
    if (coin()) {
      opening += "fast";
      row["chat_template_kwargs"]["mode"] = "fast";
    }
    std::vector<Message> earlier;
    for (bool answered = false; !answered || earlier.size() < leastMessages || coin();) {
      const Message message = anyMessage(earlier.empty());
      answered |= message.role == "assistant";
      if (message.role == "assistant" && message.learnt)
        rows.push_back(style.row(opening, earlier, message));
      row["messages"].push_back(write(message));
      earlier.push_back(message);
    }
    data += row.dump() + "\n";
    return rows;
  }

  void addTextAndPair(std::string &data, std::vector<std::string> &rows) {
    const std::string first = word(), second = word();
    constexpr const char *kEndings[] = {"", "", "</s>", "</s>\n", "</s></s>", "</s> </s>\n\n"};
    const std::string start = (coin() ? "<s>" : "") + first, end = second + kEndings[random() % 6];
    data += Json{{"text", start + end}}.dump() + "\n";
    rows.push_back(special("s") + "|" + first + second + special("/s"));
    data += Json{{"prompt", start}, {"completion", end}}.dump() + "\n";
    rows.push_back(special("s") + first + "|" + second + special("/s"));
  }

  TemporaryFolder folder;
  std::mt19937 random{17};
};

TEST_F(Rows, EqualTheReferenceInEveryStyle) {
  for (int bits = 0; bits < 256; ++bits) {
    const auto bit = [bits](int place) { return (bits >> place & 1) != 0; };
    const Style style{bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6), bit(7)};
    writeModel(style);
    std::string data;
    std::vector<std::string> wanted;
    addTextAndPair(data, wanted);
    std::vector<std::string> wantedApart = wanted;
    // Enough for windows, in styles that let answers join.
    const size_t longest =
        style.stopsAtEnd && !style.tokenizerAddsEos && !style.spacesPrompt ? 24 : 0;
    for (int count = 0; count < 4; ++count) {
      const std::vector<std::string> turns = addConversation(style, count == 0 ? longest : 0, data);
      std::ranges::copy(turns, std::back_inserter(wantedApart));
      std::ranges::copy(joined(turns), std::back_inserter(wanted));
    }

    SCOPED_TRACE(fmt::format("style {}: {}", bits, style.jinja()));
    for (const bool apart : {false, true}) {
      const std::vector<std::string> &reference = apart ? wantedApart : wanted;
      ASSERT_OK_AND_ASSIGN(const std::vector<std::string> rows, read(data, apart));
      ASSERT_EQ(rows.size(), reference.size()) << data;
      for (size_t index = 0; index < rows.size(); ++index)
        ASSERT_EQ(rows[index], reference[index]);
    }
  }
}

TEST_F(Rows, ALongConversationIsRightWhereTheTemplateCountsItsTurns) {
  writeModel({.stopsAtEnd = true});
  folder.write("chat_template.jinja",
               "{% for m in messages %}{{ loop.index if m.role == 'user' }}"
               "{{ m.content }}{{ '<end>' if m.role != 'user' }}{% endfor %}");
  OrderedJson row;
  std::string wanted;
  for (int number = 1; number < 24; number += 2) {
    row["messages"].push_back(write({"user", "q"}));
    row["messages"].push_back(write({"assistant", "a"}));
    wanted += fmt::format("{}{}q|a{}", wanted.empty() ? "" : "|", number, special("end"));
  }
  ASSERT_OK_AND_ASSIGN(const auto rows, read(row.dump()));
  EXPECT_EQ(rows, std::vector{wanted});
}

TEST_F(Rows, ATurnEndsInOneEosWhereverTheTemplateClosesIt) {
  writeModel({.stopsAtEnd = true});
  const auto answering = [&](const std::string &content) {
    const auto rows = read(R"({ "messages": [{"role": "user", "content": "a"}, )"
                           R"({"role": "assistant", "content": ")" +
                           content + R"("}]})");
    return rows.ok() ? rows->at(0).substr(rows->at(0).find('|') + 1) : rows.status().message();
  };
  EXPECT_EQ(answering("b<end>"), "b" + special("end"));
  EXPECT_EQ(answering("b<end>c"), "b" + special("end") + "c" + special("end"));
  folder.write("chat_template.jinja", "{% for m in messages %}{{ m.content }}"
                                      "{% if add_generation_prompt or not loop.last %}<end>"
                                      "{% endif %}{% endfor %}");
  EXPECT_EQ(answering("b"), "b" + special("end"));
}

TEST_F(Rows, AHeaderIsContextHoweverItIsSpaced) {
  writeModel({});
  const auto rowOf = [&](const std::string &turnHeader, const std::string &promptHeader) {
    folder.write("chat_template.jinja",
                 "{% for m in messages %}{{ '" + turnHeader +
                     "' if m.role == 'assistant' }}{{ m.content }}{% endfor %}{{ '" + promptHeader +
                     "' if add_generation_prompt and messages[-1].role == 'user' }}");
    const auto rows = read(R"({"messages": [{"role": "user", "content": "A long question"}, )"
                           R"({"role": "assistant", "content": "b"}]})");
    return rows.ok() ? rows->at(0) : rows.status().message();
  };
  const std::string end = special("/s");
  EXPECT_EQ(rowOf("\n\n#R:\n", "#R:\n"), "A long question#R:\n|b" + end);
  EXPECT_EQ(rowOf("#R:  ", "#R:\n"), "A long question#R:|  b" + end);
  EXPECT_EQ(rowOf("  #R: ", " #R: <think>"), "A long question #R: |b" + end);
}

TEST_F(Rows, APromptIsNotCutAtAnEarlierHeader) {
  writeModel({});
  folder.write("chat_template.jinja",
               "{{ '!' if add_generation_prompt }}{% for m in messages %}{{ m.role[0] }}"
               "{{ '>u:' if m.role == 'assistant' }}{{ m.content }};{% endfor %}"
               "{{ 'a' if add_generation_prompt }}");
  ASSERT_OK_AND_ASSIGN(
      const auto rows,
      read(R"({"messages": [{"role": "user", "content": "1"}, )"
           R"({"role": "assistant", "content": "2"}, {"role": "user", "content": "3"}, )"
           R"({"role": "assistant", "content": "4"}]})"));
  EXPECT_EQ(rows.at(1), "!u1;a>u:2;u3;a|>u:4" + special("/s"));
}

TEST_F(Rows, RefuseATurnThatTheTemplateLeavesOut) {
  writeModel({});
  const auto reading = [&](const std::string &shown, const std::string &answer) {
    folder.write("chat_template.jinja", "{% for m in messages %}" + shown + "<end>{% endfor %}");
    return read(R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", )" +
                answer + "}]}");
  };
  const std::string content = "{{ m.content }}", two = R"("tool_calls": [{"n": 1}, {"n": 2}])";
  EXPECT_FAILURE(reading(content, R"("tool_calls": [{"n": 1}])"), "line 1", "tool_calls");
  EXPECT_FAILURE(reading(content, R"("content": "b", "function_call": {"n": 1})"), "function_call");
  EXPECT_FAILURE(reading("{{ m.tool_calls[0].n if m.tool_calls }}", two), "call 2 of 2");
  EXPECT_FAILURE(reading("{{ m.tool_calls[-1].n if m.tool_calls }}", two), "call 1 of 2");
  EXPECT_FAILURE(reading("{% if 'content' in m %}{{ m.content }};{% else %}"
                         "{% for c in m.tool_calls %}{{ 'n=' + c.n }}{% endfor %}{% endif %}",
                         R"("tool_calls": [{"n": 1}])"),
                 "leaves out the call");
  EXPECT_FAILURE(reading("{{ m.role }}", R"("content": "b")"), "leaves out the assistant's answer");
  EXPECT_TRUE(reading(content, R"("content": "b", "tool_calls": [])").ok());
  EXPECT_TRUE(reading(content, R"("weight": 0, "tool_calls": [{"n": 1}]}, )"
                               R"({"role": "assistant", "content": "b")")
                  .ok());
}

TEST_F(Rows, RefuseUnknownRolesWeightsAndKeys) {
  writeModel({});
  const std::string start = R"({"messages": [{"role": "user", "content": "a"}, {"content": "b", )";
  EXPECT_FAILURE(read(start + R"("role": "gpt"}]})"), "line 1", R"(unknown role "gpt")");
  EXPECT_FAILURE(read(start + R"("role": "assistant", "weight": 0.5}]})"), "weight", "0.5");
  EXPECT_FAILURE(read(start + R"("role": "user"}, {"role": "assistant", "value": "c"}]})"),
                 R"("content" is missing)", "value");
}

} // namespace
} // namespace llmc::test
