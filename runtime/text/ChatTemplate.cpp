#include "runtime/text/ChatTemplate.h"

#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Interpreter.h"

namespace llmc {
namespace {

namespace fs = std::filesystem;
using jinja::Value;

constexpr uint64_t kMaxTemplateBytes = 1 << 20;

/// Text from the command line has not been through the JSON parser's check.
std::string checkedText(const std::string &text) {
  if (const Status valid = checkUtf8(text); !valid.ok())
    throw jinja::Error("in a message, {}", valid.message());
  return text;
}

/// `dropNulls` is for a message itself: transformers treats `"content": null` as no content.
Value toValue(const Json &json, bool dropNulls = false) {
  if (json.is_string())
    return checkedText(json.get_ref<const std::string &>());
  if (json.is_boolean())
    return json.get<bool>();
  if (json.is_number_integer() && (!json.is_number_unsigned() || json.get<int64_t>() >= 0))
    return json.get<int64_t>();
  if (json.is_number())
    return json.get<double>();
  if (json.is_array()) {
    jinja::List items;
    for (const Json &item : json)
      items.push_back(toValue(item));
    return items;
  }
  if (!json.is_object())
    return nullptr;
  jinja::Dict entries;
  for (const auto &[key, member] : json.get_ref<const Json::object_t &>())
    if (!dropNulls || !member.is_null())
      entries.emplace_back(checkedText(key), toValue(member));
  return entries;
}

/// A special token is a string or, in older files, {"content": "<s>", ...}.
jinja::Variables readSpecialTokens(const Json &config) {
  jinja::Variables tokens;
  for (const auto &[name, entry] : config.items()) {
    const Json &token = entry.contains("content") ? entry["content"] : entry;
    if (name.ends_with("_token") && token.is_string())
      tokens[name] = token.get<std::string>();
  }
  return tokens;
}

class JinjaChatTemplate final : public ChatTemplate {
public:
  JinjaChatTemplate(std::string_view source, const Json &config)
      : root_(jinja::parse(source)), inputs_(readSpecialTokens(config)) {
    inputs_.insert({{"add_generation_prompt", true}, {"tools", nullptr}, {"documents", nullptr}});
  }

  Result<std::string> render(const Json &messages) const override {
    if (!messages.is_array() || messages.empty())
      return fail("\"messages\" must be a list of one message or more");
    try {
      jinja::List conversation;
      for (const Json &message : messages) {
        if (!message.contains("role") || !message["role"].is_string())
          return fail(R"(messages[{}] must be an object with a "role", such as "user")",
                      conversation.size());
        conversation.push_back(toValue(message, /*dropNulls=*/true));
      }
      jinja::Variables inputs = inputs_;
      inputs["messages"] = std::move(conversation);
      return jinja::render(root_, inputs);
    } catch (const jinja::Error &error) {
      return fail("chat template: {}", error.what());
    }
  }

private:
  jinja::Node root_;
  jinja::Variables inputs_;
};

/// "chat_template" is a string, or a list of {"name", "template"}.
const std::string *findDefaultTemplate(const Json &config) {
  const auto found = config.find("chat_template");
  if (found == config.end())
    return nullptr;
  if (found->is_array())
    for (const Json &entry : *found)
      if (entry.contains("name") && entry["name"] == "default" && entry.contains("template"))
        return entry["template"].get_ptr<const std::string *>();
  return found->get_ptr<const std::string *>();
}

} // namespace

Json chatMessage(std::string_view role, std::string_view content) {
  return Json::object({{"role", role}, {"content", content}});
}

Result<std::unique_ptr<ChatTemplate>> parseChatTemplate(std::string_view source,
                                                        const Json &config) {
  if (source.size() > kMaxTemplateBytes)
    return fail("the chat template has {} bytes; the limit is {}", source.size(),
                kMaxTemplateBytes);
  LLMC_TRY(checkUtf8(source));
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
      source.starts_with(kByteOrderMark))
    source.remove_prefix(kByteOrderMark.size());
  try {
    return std::make_unique<JinjaChatTemplate>(source, config);
  } catch (const jinja::Error &error) {
    return fail("chat template: {}", error.what());
  }
}

Result<std::unique_ptr<ChatTemplate>> loadChatTemplate(const fs::path &folder) {
  const fs::path configPath = folder / "tokenizer_config.json";
  LLMC_ASSIGN(Json config, readOptionalJsonObject(configPath));
  // Before "added_tokens_decoder" came in, this file had the last word on the special tokens.
  if (!config.contains("added_tokens_decoder")) {
    LLMC_ASSIGN(const Json tokens, readOptionalJsonObject(folder / "special_tokens_map.json"));
    config.update(tokens);
  }

  std::error_code ignored;
  if (const fs::path path = folder / "chat_template.jinja"; fs::exists(path, ignored)) {
    LLMC_ASSIGN(const std::string source, readFile(path, kMaxTemplateBytes));
    return parseChatTemplate(source, config).within(path.string());
  }
  if (const std::string *source = findDefaultTemplate(config))
    return parseChatTemplate(*source, config).within(configPath.string());
  return fail("{} has no chat template, in chat_template.jinja or tokenizer_config.json; a base "
              "model takes a plain prompt",
              folder.string());
}

} // namespace llmc
