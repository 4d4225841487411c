#include "runtime/text/Conversation.h"

#include "runtime/text/Tokenizer.h"
#include "runtime/text/Unicode.h"
namespace llmc {
namespace {

constexpr char kVariablesKey[] = "chat_template_kwargs";

bool isAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

std::string_view textAt(const OrderedJson &object, const char *key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_string())
    return {};
  return found->get_ref<const std::string &>();
}

bool isTextPart(const OrderedJson &part) {
  return textAt(part, "type") == "text" && part.contains("text") && part["text"].is_string();
}

/// A tool may answer with any JSON, which is the template's to print.
Status checkContent(const OrderedJson &content, bool fromTool) {
  if (!fromTool && !content.is_string() && !content.is_structured())
    return fail("expected a string or a list of parts, found {}", orderedJsonExcerpt(content));
  if (!content.is_array())
    return {};
  for (const OrderedJson &part : content) {
    const std::string_view type = textAt(part, "type");
    const bool isMedia = isAmong(type, {"image", "image_url", "audio", "audio_url", "input_audio",
                                        "video", "video_url", "file"});
    if (isTextPart(part) || (fromTool && !isMedia))
      continue;
    if (!type.empty() && type != "text")
      return fail(R"(a part of type {} is not supported; only "text" is)",
                  orderedJsonExcerpt(part["type"]));
    return fail(R"(expected {{"type": "text", "text": ...}}, found {})", orderedJsonExcerpt(part));
  }
  return {};
}

/// As transformers does: templates read "reasoning_content" or "thinking".
void aliasReasoning(OrderedJson &message) {
  for (const char *key : {"reasoning_content", "thinking", "reasoning"}) {
    if (!message.contains(key))
      continue;
    const OrderedJson reasoning = message[key];
    OrderedJson aliased = OrderedJson::object({{"thinking", reasoning}});
    aliased.update(message);
    aliased["reasoning_content"] = reasoning;
    message = std::move(aliased);
    return;
  }
}

Result<OrderedJson> readMessage(OrderedJson given) {
  if (!given.contains("role") || !given["role"].is_string())
    return fail(R"(expected an object with a "role", such as "user"; found {})",
                orderedJsonExcerpt(given));
  OrderedJson message = OrderedJson::object();
  auto &members = message.get_ref<OrderedJson::object_t &>();
  for (auto &[key, value] : given.get_ref<OrderedJson::object_t &>())
    if (!value.is_null())
      members.emplace_back(key, std::move(value));

  std::string role = message["role"];
  std::ranges::transform(role, role.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (isStandardRole(role))
    message["role"] = role;
  if (message.contains("content")) {
    const bool fromTool = isAmong(role, {"tool", "function", "ipython"});
    LLMC_TRY(checkContent(message["content"], fromTool).within("content"));
    if (!fromTool && message["content"] == OrderedJson::array())
      message["content"] = "";
  }
  aliasReasoning(message);
  return message;
}

Status checkVariables(const OrderedJson &variables) {
  if (!variables.is_null() && !variables.is_object())
    return fail("expected an object, found {}", orderedJsonExcerpt(variables));
  // To transformers these are options of the call, and no variables.
  for (const char *key : {"messages", "add_generation_prompt", "continue_final_message",
                          "chat_template", "sanitize_control_tokens"})
    if (variables.contains(key))
      return fail(R"("{}" cannot be set here)", key);
  return {};
}

void escapeStrings(OrderedJson &value, const Tokenizer &tokenizer, bool everywhere) {
  // Rendering reports what is not UTF-8.
  const auto escape = [&](const std::string &text) {
    return checkUtf8(text).ok() ? tokenizer.escapeSpecials(text, everywhere) : text;
  };
  if (value.is_string())
    value = escape(value.get_ref<const std::string &>());
  if (value.is_array())
    for (OrderedJson &item : value)
      escapeStrings(item, tokenizer, everywhere);
  if (!value.is_object())
    return;
  OrderedJson::object_t escaped;
  for (auto &[key, member] : value.get_ref<OrderedJson::object_t &>()) {
    escapeStrings(member, tokenizer, everywhere);
    escaped.emplace_back(escape(key), std::move(member));
  }
  value = std::move(escaped);
}

} // namespace

void escapeUsersText(Conversation &conversation, const Tokenizer &tokenizer, bool everywhere) {
  escapeStrings(conversation.tools, tokenizer, false);
  for (OrderedJson &message : conversation.messages)
    if (!isAmong(textAt(message, "role"), {"system", "developer", "assistant"}))
      escapeStrings(message, tokenizer, everywhere);
    else if (message.contains("tool_calls"))
      escapeStrings(message["tool_calls"], tokenizer, false);
}

bool isConversationKey(std::string_view key) {
  return isAmong(key, {"messages", "tools", kVariablesKey});
}

Result<Conversation> readConversation(OrderedJson object,
                                      const std::optional<std::string> &system) {
  assert(object.is_object());
  Conversation conversation;
  OrderedJson given = std::move(object["messages"]);
  if (!given.is_array() || given.empty())
    return fail("messages: expected a list of at least 1 message, found {}",
                orderedJsonExcerpt(given));
  for (size_t index = 0; index < given.size(); ++index) {
    LLMC_ASSIGN(OrderedJson message,
                readMessage(std::move(given[index])).within(fmt::format("messages[{}]", index)));
    if (index == 0 && system && message["role"] != "system")
      conversation.messages.push_back(chatMessage("system", *system));
    conversation.messages.push_back(std::move(message));
  }

  conversation.variables = std::move(object[kVariablesKey]);
  LLMC_TRY(checkVariables(conversation.variables).within(kVariablesKey));
  OrderedJson &tools = conversation.tools = std::move(object["tools"]);
  if (conversation.variables.contains("tools")) {
    if (!tools.is_null())
      return fail(R"("tools" is given both beside "messages" and in "{}")", kVariablesKey);
    tools = conversation.variables["tools"];
  }
  const auto isObject = [](const OrderedJson &tool) { return tool.is_object(); };
  if (!tools.is_null() && !(tools.is_array() && std::all_of(tools.begin(), tools.end(), isObject)))
    return fail("tools: expected a list of objects, found {}", orderedJsonExcerpt(tools));
  return conversation;
}

OrderedJson chatMessage(std::string_view role, std::string_view content) {
  return OrderedJson::object({{"role", role}, {"content", content}});
}

bool isStandardRole(std::string_view role) {
  return isAmong(role, {"system", "developer", "user", "assistant", "tool", "function", "ipython"});
}

bool hasTextParts(const OrderedJson &message) {
  const auto content = message.find("content");
  return content != message.end() && content->is_array() && !content->empty() &&
         std::all_of(content->begin(), content->end(), isTextPart);
}

} // namespace llmc
