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

  std::string jinja() const {
    const auto when = [](bool on, const char *text) { return std::string(on ? text : ""); };
    return "{{ bos_token }}{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{{ mode }}"
           "{% for m in messages %}<turn>{{ m.role }}:" +
           when(marksLastQuestion, "{% if loop.last and m.role == 'user' %}!{% endif %}") +
           "{% if m.reasoning_content" + when(forgetsReasoning, " and loop.last") +
           " %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ '' + m.content }}"
           "{% for c in m.tool_calls %}<tool>{{ c.arguments | tojson }}{% endfor %}" +
           (callsEndOwnWay ? "{{ '<eom>' if m.tool_calls else '<end>' }}" : "<end>") +
           "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}<turn>assistant:" +
           when(promptOpensThought, "<think>") + "{% else %}" + when(endsWithEos, "</s>") +
           "{% endif %}";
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
    text += special("turn") + "assistant:";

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

  Result<std::vector<std::string>> read(const std::string &data) const {
    folder.write("data", data);
    LLMC_ASSIGN(const Dataset dataset, readDataset({.file = folder.path() / "data",
                                                    .text = {folder.path()},
                                                    .vocabulary = 256,
                                                    .maxInputs = 4096}));
    std::vector<std::string> rows;
    for (int64_t index = 0; index < dataset.size(); ++index) {
      const auto [tokens, firstTarget] = dataset[index];
      rows.push_back(spell(tokens.first(firstTarget)) + "|" + spell(tokens.subspan(firstTarget)));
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

  void addConversation(const Style &style, std::string &data, std::vector<std::string> &rows) {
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
    for (bool answered = false; !answered || coin();) {
      const Message message = anyMessage(earlier.empty());
      answered |= message.role == "assistant";
      if (message.role == "assistant" && message.learnt)
        rows.push_back(style.row(opening, earlier, message));
      row["messages"].push_back(write(message));
      earlier.push_back(message);
    }
    data += row.dump() + "\n";
  }

  void addTextAndPair(std::string &data, std::vector<std::string> &rows) {
    const std::string first = word(), second = word();
    const std::string start = (coin() ? "<s>" : "") + first, end = second + (coin() ? "</s>" : "");
    data += Json{{"text", start + end}}.dump() + "\n";
    rows.push_back(special("s") + "|" + first + second + special("/s"));
    data += Json{{"prompt", start}, {"completion", end}}.dump() + "\n";
    rows.push_back(special("s") + first + "|" + second + special("/s"));
  }

  TemporaryFolder folder;
  std::mt19937 random{17};
};

TEST_F(Rows, EqualTheReferenceInEveryStyle) {
  for (int bits = 0; bits < 128; ++bits) {
    const auto bit = [bits](int place) { return (bits >> place & 1) != 0; };
    const Style style{bit(0), bit(1), bit(2), bit(3), bit(4), bit(5), bit(6)};
    writeModel(style);
    std::string data;
    std::vector<std::string> wanted;
    addTextAndPair(data, wanted);
    for (int count = 0; count < 6; ++count)
      addConversation(style, data, wanted);

    SCOPED_TRACE(fmt::format("style {}: {}", bits, style.jinja()));
    ASSERT_OK_AND_ASSIGN(const std::vector<std::string> rows, read(data));
    ASSERT_EQ(rows.size(), wanted.size()) << data;
    for (size_t index = 0; index < rows.size(); ++index)
      ASSERT_EQ(rows[index], wanted[index]);
  }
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

TEST_F(Rows, RefuseUnknownRolesAndWeights) {
  writeModel({});
  const std::string start = R"({"messages": [{"role": "user", "content": "a"}, {"content": "b", )";
  EXPECT_FAILURE(read(start + R"("role": "gpt"}]})"), "line 1", R"(unknown role "gpt")");
  EXPECT_FAILURE(read(start + R"("role": "assistant", "weight": 0.5}]})"), "weight", "0.5");
}

} // namespace
} // namespace llmc::test
