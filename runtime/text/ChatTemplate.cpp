#include "runtime/text/ChatTemplate.h"

#include "runtime/text/Conversation.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/Interpreter.h"
#include "runtime/text/tokenizer/TokenizerConfig.h"

namespace llmc {
namespace {

using jinja::Value;

/// Text from the command line has not been through the JSON parser's check.
std::string checkedText(const std::string &text) {
  if (const Status valid = checkUtf8(text); !valid.ok())
    throw jinja::Error("in a message, {}", valid.message());
  return text;
}

Value toValue(const OrderedJson &json) {
  if (json.is_string())
    return checkedText(json.get_ref<const std::string &>());
  if (json.is_boolean())
    return json.get<bool>();
  if (json.is_number_unsigned())
    return json.get<uint64_t>();
  if (json.is_number_integer())
    return json.get<int64_t>();
  if (json.is_number())
    return json.get<double>();
  if (json.is_array()) {
    jinja::List items;
    for (const OrderedJson &item : json)
      items.push_back(toValue(item));
    return items;
  }
  if (!json.is_object())
    return nullptr;
  jinja::Dict entries;
  for (const auto &[key, member] : json.get_ref<const OrderedJson::object_t &>())
    entries.emplace_back(checkedText(key), toValue(member));
  return entries;
}

Conversation withPartsJoined(Conversation conversation) {
  for (OrderedJson &message : conversation.messages) {
    if (!hasTextParts(message))
      continue;
    std::string text;
    for (const OrderedJson &part : message["content"])
      text.append(part["text"].get_ref<const std::string &>()).push_back('\n');
    text.pop_back();
    message["content"] = std::move(text);
  }
  return conversation;
}

size_t occurrences(std::string_view text, std::string_view word) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(word, at)) != text.npos; at += word.size())
    ++count;
  return count;
}

// Other ways to write a message, which some templates need. Each says whether it changed anything.

bool addEmptyContent(OrderedJson &message) { return message.emplace("content", "").second; }

/// DeepSeek-R1's takes calls only as OpenAI sends them.
bool writeCallsAsSent(OrderedJson &message) {
  if (!message.contains("tool_calls") || !message["tool_calls"].is_array())
    return false;
  message["content"] = nullptr;
  const OrderedJson::json_pointer arguments("/function/arguments");
  for (OrderedJson &call : message["tool_calls"])
    if (call.contains(arguments) && !call[arguments].is_string())
      call[arguments] = call[arguments].dump();
  return true;
}

/// gpt-oss's takes no text beside both thoughts and calls, though the model writes all three.
bool moveContentToThoughts(OrderedJson &message) {
  const auto isText = [&](const char *key) {
    return message.contains(key) && message[key].is_string();
  };
  if (!message.contains("tool_calls") || !isText("thinking") || !isText("content"))
    return false;
  message["thinking"] =
      message["thinking"].get<std::string>() + "\n" + message["content"].get<std::string>();
  message.erase("content");
  return true;
}

class JinjaChatTemplate final : public ChatTemplate {
public:
  JinjaChatTemplate(std::string_view source, const Json &specialTokens, const WallClock &clock)
      : source_(source), root_(jinja::parse(source)) {
    for (const auto &[name, token] : specialTokens.items())
      inputs_[name] = token.get<std::string>();
    inputs_["documents"] = nullptr;
    inputs_["strftime_now"] = jinja::strftimeNow(clock);
  }

  Result<std::string> render(const Conversation &conversation,
                             bool addGenerationPrompt) const override {
    const OrderedJson &messages = conversation.messages;
    if (std::any_of(messages.begin(), messages.end(), hasTextParts) && !readsParts(conversation))
      return runInSomeForm(withPartsJoined(conversation), addGenerationPrompt);
    return runInSomeForm(conversation, addGenerationPrompt);
  }

  bool mentions(std::string_view word) const override {
    return contains(fmt::format("'{}'", word)) || contains(fmt::format("\"{}\"", word));
  }

  bool contains(std::string_view text) const override { return source_.find(text) != source_.npos; }

private:
  Result<std::string> run(const Conversation &conversation, bool addGenerationPrompt) const {
    try {
      jinja::Variables inputs = inputs_;
      for (const auto &[name, value] : conversation.variables.items())
        inputs[name] = toValue(value);
      inputs["messages"] = toValue(conversation.messages);
      inputs["tools"] = toValue(conversation.tools);
      inputs["add_generation_prompt"] = addGenerationPrompt;
      return jinja::render(root_, inputs);
    } catch (const jinja::Error &error) {
      return fail("chat template: {}", error.what());
    }
  }

  /// A template that fails, or leaves out the calls of a message without content, gets the
  /// messages in another form.
  Result<std::string> runInSomeForm(const Conversation &conversation,
                                    bool addGenerationPrompt) const {
    Result<std::string> text = run(conversation, addGenerationPrompt);
    const auto runChanged = [&](auto change) -> std::optional<Result<std::string>> {
      Conversation other = conversation;
      bool changed = false;
      for (OrderedJson &message : other.messages)
        changed |= change(message);
      return changed ? std::optional(run(other, addGenerationPrompt)) : std::nullopt;
    };
    if (!text.ok())
      text = runChanged(addEmptyContent).value_or(text);
    if (!text.ok()) {
      const auto moved = runChanged(moveContentToThoughts);
      return moved && moved->ok() ? *moved : text;
    }
    const auto withoutCalls = runChanged([](OrderedJson &message) {
      return !message.contains("content") && message.erase("tool_calls") > 0 &&
             addEmptyContent(message);
    });
    if (!withoutCalls || !withoutCalls->ok() || **withoutCalls != *text)
      return text;
    const auto asSent = runChanged([](OrderedJson &message) {
      return !message.contains("content") && writeCallsAsSent(message);
    });
    // A template may only have printed the null.
    const auto nullAlone = runChanged([](OrderedJson &message) {
      return !message.contains("content") && writeCallsAsSent(message) &&
             message.erase("tool_calls") > 0;
    });
    const bool showsCalls = asSent && asSent->ok() && (*asSent)->size() > text->size() &&
                            (!nullAlone->ok() || **nullAlone != **asSent);
    return showsCalls ? *asSent : text;
  }

  /// A template that was written for strings fails on parts, drops them, or prints them as Python
  /// would. Marked parts show all three.
  bool readsParts(Conversation marked) const {
    constexpr char kText[] = "textofapart", kKey[] = "keyofapart";
    for (OrderedJson &message : marked.messages)
      if (hasTextParts(message))
        for (OrderedJson &part : message["content"])
          part["text"] = part[kKey] = kText;
    const Result<std::string> asParts = runInSomeForm(marked, false);
    if (!asParts.ok() || occurrences(*asParts, kKey) > 0)
      return false;
    const Result<std::string> joined = runInSomeForm(withPartsJoined(std::move(marked)), false);
    return !joined.ok() || occurrences(*asParts, kText) >= occurrences(*joined, kText);
  }

  std::string source_;
  jinja::Node root_;
  jinja::Variables inputs_;
};

/// A conversation with tools gets the one called "tool_use". A fault in one spares the other.
class NamedTemplates final : public ChatTemplate {
public:
  using Parsed = Result<std::unique_ptr<ChatTemplate>>;

  NamedTemplates(Parsed standard, Parsed toolUse)
      : standard_(std::move(standard)), toolUse_(std::move(toolUse)) {}

  Result<std::string> render(const Conversation &conversation,
                             bool addGenerationPrompt) const override {
    const Parsed &chosen = conversation.tools.is_null() ? standard_ : toolUse_;
    LLMC_TRY(chosen.status());
    return (*chosen)->render(conversation, addGenerationPrompt);
  }

  bool mentions(std::string_view word) const override {
    return (standard_.ok() && (*standard_)->mentions(word)) ||
           (toolUse_.ok() && (*toolUse_)->mentions(word));
  }

  bool contains(std::string_view text) const override {
    return (standard_.ok() && (*standard_)->contains(text)) ||
           (toolUse_.ok() && (*toolUse_)->contains(text));
  }

private:
  Parsed standard_, toolUse_;
};

} // namespace

Result<std::unique_ptr<ChatTemplate>>
parseChatTemplate(std::string_view source, const Json &specialTokens, const WallClock &clock) {
  if (source.size() > kMaxTemplateBytes)
    return fail("the chat template has {} bytes; the limit is {}", source.size(),
                kMaxTemplateBytes);
  LLMC_TRY(checkUtf8(source));
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
      source.starts_with(kByteOrderMark))
    source.remove_prefix(kByteOrderMark.size());
  try {
    return std::make_unique<JinjaChatTemplate>(source, specialTokens, clock);
  } catch (const jinja::Error &error) {
    return fail("chat template: {}", error.what());
  }
}

Result<std::unique_ptr<ChatTemplate>> loadChatTemplate(const TextSource &source,
                                                       const WallClock &clock) {
  LLMC_ASSIGN(const TemplateTexts texts, readTemplateTexts(source));
  if (!texts.standard && !texts.toolUse)
    return fail("{} has no chat template, in chat_template.jinja or tokenizer_config.json; give "
                "one with --chat-template, or a plain prompt",
                source.checkpoint.string());
  LLMC_ASSIGN(const tokenizer::TokenizerConfig config, tokenizer::readTokenizerConfig(source));
  if (config.sanitizesControlTokens)
    return fail("{}: sanitize_control_tokens is not supported", config.origin);
  Json specialTokens = Json::object();
  for (const auto &[name, token] : config.namedTokens)
    specialTokens[name] = token.content;

  const auto parse = [&](const std::optional<std::string> &text) -> NamedTemplates::Parsed {
    if (!text)
      return fail(R"({} has no chat template called "default")", texts.origin);
    return parseChatTemplate(*text, specialTokens, clock).within(texts.origin);
  };
  if (!texts.toolUse)
    return parse(texts.standard);
  return std::make_unique<NamedTemplates>(parse(texts.standard), parse(texts.toolUse));
}

} // namespace llmc
