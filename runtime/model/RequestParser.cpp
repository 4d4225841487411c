#include "runtime/model/RequestParser.h"

#include "runtime/text/Conversation.h"
#include "runtime/text/Unicode.h"

namespace llmc {
namespace {

Result<std::unique_ptr<Tokenizer>>
findTokenizer(const TextSource &source, const std::function<void(const std::string &)> &warn) {
  const std::filesystem::path &folder = source.tokenizerFolder();
  if (folder.empty())
    return fail(R"(text needs a tokenizer, and the model has no checkpoint; give "tokens")");
  Result<std::unique_ptr<Tokenizer>> tokenizer = loadTokenizer(source);
  std::error_code ignored;
  if (!tokenizer.ok() && warn && std::filesystem::exists(folder / "tokenizer.json", ignored))
    warn(tokenizer.status().message() + "; only token ids can be used");
  return std::move(tokenizer).within("text needs a tokenizer");
}

bool givesPrompt(std::string_view key) {
  return key == "prompt" || key == "tokens" || key == "messages";
}

} // namespace

RequestParser::RequestParser(TextSource source, int64_t vocabulary, ChatOptions chat,
                             const std::function<void(const std::string &)> &warn)
    : source_(std::move(source)), vocabulary_(vocabulary), chat_(std::move(chat)),
      tokenizer_(findTokenizer(source_, warn)) {}

Result<Request> RequestParser::fromText(std::string_view text, Request base) const {
  return fromPrompt(text, OrderedJson::object(), std::move(base));
}

Result<Request> RequestParser::fromPrompt(std::string_view text, OrderedJson chat,
                                          Request base) const {
  // A tokenizer that adds a BOS, or a chat template, would hide the mistake.
  if (text.empty())
    return fail("the prompt is empty; it must have at least 1 character");
  if (chat_.wrapsPrompts) {
    chat["messages"] = OrderedJson::array({chatMessage("user", text)});
    return fromConversation(std::move(chat), std::move(base));
  }
  LLMC_TRY(tokenizer_.status());
  LLMC_ASSIGN(base.prompt, tokenizer()->encodePrompt(text));
  return base;
}

Result<Request> RequestParser::fromConversation(OrderedJson object, Request base) const {
  if (!object.is_object())
    return fail(R"(expected an object with "messages", found {})", orderedJsonExcerpt(object));
  for (const auto &field : object.items())
    if (!isConversationKey(field.key()))
      return fail(R"(unknown key {}; a conversation has "messages", "tools" and )"
                  R"("chat_template_kwargs")",
                  excerpt(field.key()));
  LLMC_ASSIGN(const Conversation conversation, readConversation(std::move(object), chat_.system));

  LLMC_TRY(tokenizer_.status());
  std::call_once(loadsTemplate_, [this] { template_.emplace(loadChatTemplate(source_)); });
  LLMC_TRY(template_->status());
  const bool addGenerationPrompt = base.use == PromptUse::Generation || !conversation.finished();
  LLMC_ASSIGN(const std::string text, (**template_)->render(conversation, addGenerationPrompt));
  LLMC_ASSIGN(base.prompt, tokenizer()->encode(text, false));
  base.continuesPrompt = false;
  return base;
}

Result<Request> RequestParser::fromJson(std::string_view line, Request base) const {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJsonLine(line));
  if (!object.is_object())
    return fail(R"(expected an object such as {{"prompt": "Hello"}}, found {})",
                orderedJsonExcerpt(object));

  std::string form;
  OrderedJson chat = OrderedJson::object();
  for (auto &[key, value] : object.get_ref<OrderedJson::object_t &>()) {
    if (!givesPrompt(key) && !isConversationKey(key)) {
      LLMC_TRY(base.settings.set(key, Json(value)));
    } else if (!value.is_null()) {
      if (givesPrompt(key) && !form.empty())
        return fail(R"(the request has both "{}" and "{}"; give one)", form, key);
      if (givesPrompt(key))
        form = key;
      if (isConversationKey(key))
        chat[key] = std::move(value);
    }
  }
  if (form.empty())
    return fail(R"(the request has none of "prompt", "tokens" and "messages")");
  if (!chat.empty() && (form == "tokens" || (form == "prompt" && !chat_.wrapsPrompts)))
    return fail(R"("{}" is for a chat template, which needs "messages", or "prompt" and --chat)",
                chat.begin().key());

  const OrderedJson &value = object.at(form);
  if (form == "prompt" && !value.is_string())
    return fail("prompt: expected a string, found {}", orderedJsonExcerpt(value));
  if (form == "messages")
    return fromConversation(std::move(chat), std::move(base));
  if (form == "prompt")
    return fromPrompt(value.get_ref<const std::string &>(), std::move(chat), std::move(base));
  LLMC_ASSIGN(base.prompt, readTokenIds(Json(value), vocabulary_));
  return base;
}

} // namespace llmc
