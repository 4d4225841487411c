#include "runtime/generate/RequestParser.h"

#include "runtime/base/Json.h"

namespace llmc {
namespace {

Result<std::unique_ptr<Tokenizer>>
findTokenizer(const std::filesystem::path &checkpoint,
              const std::function<void(const std::string &)> &warn) {
  if (checkpoint.empty())
    return fail(R"(text needs a tokenizer, and the model has no checkpoint; give "tokens")");
  Result<std::unique_ptr<Tokenizer>> tokenizer = loadTokenizer(checkpoint);
  std::error_code ignored;
  if (!tokenizer.ok() && warn && std::filesystem::exists(checkpoint / "tokenizer.json", ignored))
    warn(tokenizer.status().message() + "; only token ids can be used");
  return std::move(tokenizer).within("text needs a tokenizer");
}

bool givesPrompt(std::string_view key) {
  return key == "prompt" || key == "tokens" || key == "messages";
}

} // namespace

RequestParser::RequestParser(std::filesystem::path checkpoint, int64_t vocabulary,
                             GenerationSettings defaults, ChatOptions chat,
                             const std::function<void(const std::string &)> &warn)
    : checkpoint_(std::move(checkpoint)), vocabulary_(vocabulary), defaults_(std::move(defaults)),
      chat_(std::move(chat)), tokenizer_(findTokenizer(checkpoint_, warn)) {
  // The template is read later, when the program may be in another folder.
  std::error_code failed;
  if (std::filesystem::path whole = std::filesystem::absolute(checkpoint_, failed); !failed)
    checkpoint_ = std::move(whole);
}

Result<Request> RequestParser::fromText(std::string_view text) {
  // A tokenizer that adds a BOS, or a chat template, would hide the mistake.
  if (text.empty())
    return fail("the prompt is empty; it must have at least 1 character");
  if (chat_.wrapsPrompts)
    return fromMessages(Json::array({chatMessage("user", text)}));
  LLMC_TRY(tokenizer_.status());
  LLMC_ASSIGN(auto prompt, tokenizer()->encode(text, true));
  return Request{std::move(prompt), defaults_};
}

Result<Request> RequestParser::fromTokens(const Json &tokens) const {
  LLMC_ASSIGN(auto prompt, readTokenIds(tokens, vocabulary_));
  return Request{std::move(prompt), defaults_};
}

Result<Request> RequestParser::fromMessages(Json messages) {
  if (!messages.is_array() || messages.empty())
    return fail("messages: expected a list of at least 1 message, found {}", jsonExcerpt(messages));
  for (const Json &turn : messages)
    if (!turn.contains("role") || !turn["role"].is_string() || !turn.contains("content"))
      return fail(R"(messages: expected {{"role": ..., "content": ...}}, found {})",
                  jsonExcerpt(turn));
  if (chat_.system && messages.front()["role"] != "system")
    messages.insert(messages.begin(), chatMessage("system", *chat_.system));

  LLMC_TRY(tokenizer_.status());
  if (!template_)
    template_.emplace(loadChatTemplate(checkpoint_));
  LLMC_TRY(template_->status());
  LLMC_ASSIGN(const std::string text, (**template_)->render(messages));
  LLMC_ASSIGN(auto prompt, tokenizer()->encode(text, false));
  return Request{std::move(prompt), defaults_, false};
}

Result<Request> RequestParser::fromJson(std::string_view line) {
  LLMC_ASSIGN(const Json object, parseJsonLine(line));
  if (!object.is_object())
    return fail(R"(expected an object such as {{"prompt": "Hello"}}, found {})",
                jsonExcerpt(object));

  GenerationSettings settings = defaults_;
  std::string form;
  for (const auto &field : object.items()) {
    if (!givesPrompt(field.key())) {
      LLMC_TRY(settings.set(field.key(), field.value()));
    } else if (!field.value().is_null()) {
      if (!form.empty())
        return fail(R"(the request has both "{}" and "{}"; give one)", form, field.key());
      form = field.key();
    }
  }
  if (form.empty())
    return fail(R"(the request has none of "prompt", "tokens" and "messages")");

  const Json &value = object.at(form);
  if (form == "prompt" && !value.is_string())
    return fail("prompt: expected a string, found {}", jsonExcerpt(value));
  Result<Request> request = form == "prompt"   ? fromText(value.get_ref<const std::string &>())
                            : form == "tokens" ? fromTokens(value)
                                               : fromMessages(value);
  if (request.ok())
    request->settings = std::move(settings);
  return request;
}

} // namespace llmc
