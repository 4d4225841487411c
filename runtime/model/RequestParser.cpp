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

RequestParser::RequestParser(TextSource source, int64_t vocabulary, GenerationSettings defaults,
                             ChatOptions chat, const std::function<void(const std::string &)> &warn)
    : source_(std::move(source)), vocabulary_(vocabulary), defaults_(std::move(defaults)),
      chat_(std::move(chat)), tokenizer_(findTokenizer(source_, warn)) {}

Result<Request> RequestParser::fromText(std::string_view text) {
  return fromPrompt(text, OrderedJson::object());
}

Result<Request> RequestParser::fromPrompt(std::string_view text, OrderedJson chat) {
  // A tokenizer that adds a BOS, or a chat template, would hide the mistake.
  if (text.empty())
    return fail("the prompt is empty; it must have at least 1 character");
  if (chat_.wrapsPrompts) {
    chat["messages"] = OrderedJson::array({chatMessage("user", text)});
    return fromConversation(std::move(chat), PromptUse::Generation);
  }
  LLMC_TRY(tokenizer_.status());
  LLMC_ASSIGN(auto prompt, tokenizer()->encodePrompt(text));
  return Request{std::move(prompt), defaults_};
}

Result<Request> RequestParser::fromTokens(const Json &tokens) const {
  LLMC_ASSIGN(auto prompt, readTokenIds(tokens, vocabulary_));
  return Request{std::move(prompt), defaults_};
}

Result<Request> RequestParser::fromConversation(OrderedJson object, PromptUse use) {
  if (!object.is_object())
    return fail(R"(expected an object with "messages", found {})", orderedJsonExcerpt(object));
  for (const auto &field : object.items())
    if (!isConversationKey(field.key()))
      return fail(R"(unknown key {}; a conversation has "messages", "tools" and )"
                  R"("chat_template_kwargs")",
                  excerpt(field.key()));
  LLMC_ASSIGN(const Conversation conversation, readConversation(std::move(object), chat_.system));

  LLMC_TRY(tokenizer_.status());
  if (!template_)
    template_.emplace(loadChatTemplate(source_));
  LLMC_TRY(template_->status());
  const bool addGenerationPrompt = use == PromptUse::Generation || !conversation.finished();
  LLMC_ASSIGN(const std::string text, (**template_)->render(conversation, addGenerationPrompt));
  LLMC_ASSIGN(auto prompt, tokenizer()->encode(text, false));
  return Request{std::move(prompt), defaults_, false};
}

Result<Request> RequestParser::fromJson(std::string_view line, PromptUse use) {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJsonLine(line));
  if (!object.is_object())
    return fail(R"(expected an object such as {{"prompt": "Hello"}}, found {})",
                orderedJsonExcerpt(object));

  GenerationSettings settings = defaults_;
  std::string form;
  OrderedJson chat = OrderedJson::object();
  for (auto &[key, value] : object.get_ref<OrderedJson::object_t &>()) {
    if (!givesPrompt(key) && !isConversationKey(key)) {
      LLMC_TRY(settings.set(key, Json(value)));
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
  Result<Request> request = form == "messages" ? fromConversation(std::move(chat), use)
                            : form == "tokens"
                                ? fromTokens(Json(value))
                                : fromPrompt(value.get_ref<const std::string &>(), std::move(chat));
  if (request.ok())
    request->settings = std::move(settings);
  return request;
}

} // namespace llmc
