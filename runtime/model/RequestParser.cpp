#include "runtime/model/RequestParser.h"

#include "runtime/model/ReplyRules.h"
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
  return constrain(std::move(base), {});
}

Result<Request> RequestParser::fromTokens(std::vector<int32_t> tokens, Request base) const {
  base.prompt = std::move(tokens);
  return constrain(std::move(base), {});
}

const Result<RequestParser::Template> &RequestParser::loadTemplate() const {
  const auto load = [this]() -> Result<Template> {
    LLMC_TRY(tokenizer_.status());
    LLMC_ASSIGN(auto chat, loadChatTemplate(source_));
    const ReplyFormat &format = replyFormatOf(*chat, *tokenizer());
    std::vector<int32_t> marks = specialMarksOf(format, *tokenizer());
    std::erase_if(marks, [&](int32_t mark) { return mark >= vocabulary_; });
    return Template{std::move(chat), &format, std::move(marks)};
  };
  std::call_once(loadsTemplate_, [&] { template_.emplace(load()); });
  return *template_;
}

Result<Request> RequestParser::constrain(Request request, const OrderedJson &tools) const {
  request.tokenizer = tokenizer();
  if (request.use == PromptUse::Scoring)
    return request;
  LLMC_ASSIGN(const std::optional<Pattern> pattern,
              replyPatternOf(request.reply, tools, request.settings));
  if (!pattern)
    return request;
  const bool mustCall = request.settings.toolChoice.kind == ToolChoice::Kind::Required;
  const char *key = mustCall ? "tools" : "response_format";
  LLMC_TRY(tokenizer_.status().within(key));
  std::call_once(makesGrammars_, [this] {
    const Result<Template> &chat = loadTemplate();
    grammars_.emplace(*tokenizer(), vocabulary_, chat.ok() ? chat->marks : std::vector<int32_t>());
  });
  LLMC_ASSIGN(request.grammar, grammars_->compile(*pattern).within(key));
  // Each sample would keep a copy.
  request.settings.format.source = {};
  return request;
}

/// As in training, text is encoded in its context, unless a token would then span the seam.
Status RequestParser::appendCompletion(Request &request, std::string_view prompt,
                                       const OrderedJson &completion) const {
  if (request.use != PromptUse::Scoring)
    return fail("it is for scoring");
  if (request.prompt.empty())
    return fail("the prompt before it is empty");
  if (completion.empty() || completion == OrderedJson(""))
    return fail("it is empty");
  request.contextLength = std::ssize(request.prompt);
  if (!completion.is_string()) {
    LLMC_ASSIGN(const auto tokens, readTokenIds(Json(completion), vocabulary_));
    request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.end());
    return {};
  }
  LLMC_TRY(tokenizer_.status());
  const auto &text = completion.get_ref<const std::string &>();
  if (!prompt.empty()) {
    LLMC_ASSIGN(auto whole, tokenizer()->encodePrompt(std::string(prompt).append(text)));
    if (std::ranges::mismatch(request.prompt, whole).in1 == request.prompt.end()) {
      request.prompt = std::move(whole);
      return {};
    }
  }
  LLMC_ASSIGN(const auto tokens, tokenizer()->encode(text, false));
  request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.end());
  return {};
}

Result<Request> RequestParser::fromConversation(OrderedJson object, Request base) const {
  if (!object.is_object())
    return fail(R"(expected an object with "messages", found {})", orderedJsonExcerpt(object));
  for (const auto &field : object.items())
    if (!isConversationKey(field.key()))
      return fail(R"(unknown key {}; a conversation has "messages", "tools" and )"
                  R"("chat_template_kwargs")",
                  excerpt(field.key()));
  LLMC_ASSIGN(Conversation conversation, readConversation(std::move(object), chat_.system));
  const Result<Template> &loaded = loadTemplate();
  LLMC_TRY(loaded.status());
  escapeUsersText(conversation, *tokenizer(), loaded->chat->deletesText());
  const bool addGenerationPrompt = base.use == PromptUse::Generation || !conversation.finished();
  LLMC_ASSIGN(const std::string text, loaded->chat->render(conversation, addGenerationPrompt));
  LLMC_ASSIGN(base.prompt, tokenizer()->encodeRendered(text));
  base.continuesPrompt = false;
  base.reply = replySyntaxOf(*loaded->format, text, conversation.tools, base.settings);
  const ReplyFormat &format = *loaded->format;
  std::ranges::copy_if(loaded->marks, std::back_inserter(base.shownSpecials), [&](int32_t mark) {
    const std::string_view shown = tokenizer()->specialText(mark);
    return base.reply.mostCalls > 0 || format.notation == CallNotation::Harmony ||
           format.thoughtOpen.starts_with(shown) || shown == format.thoughtClose;
  });
  return constrain(std::move(base), conversation.tools);
}

Status RequestParser::readSettings(const OrderedJson &object, GenerationSettings &settings) {
  if (!object.is_object())
    return fail(R"(expected an object such as {{"prompt": "Hello"}}, found {})",
                orderedJsonExcerpt(object));
  for (const auto &[key, value] : object.items())
    if (!givesPrompt(key) && !isConversationKey(key) && key != "completion")
      LLMC_TRY(settings.set(key, value));
  return {};
}

Result<Request> RequestParser::fromForm(const std::string &form, const OrderedJson &value,
                                        OrderedJson chat, Request base) const {
  if (!chat.empty() && (form == "tokens" || (form == "prompt" && !chat_.wrapsPrompts)))
    return fail(R"("{}" is for a chat template, which needs "messages", or "prompt" and --chat)",
                chat.begin().key());
  if (form == "messages")
    return fromConversation(std::move(chat), std::move(base));
  if (form == "tokens") {
    LLMC_ASSIGN(auto tokens, readTokenIds(Json(value), vocabulary_));
    return fromTokens(std::move(tokens), std::move(base));
  }
  if (!value.is_string())
    return fail("prompt: expected a string, found {}", orderedJsonExcerpt(value));
  return fromPrompt(value.get_ref<const std::string &>(), std::move(chat), std::move(base));
}

Result<Request> RequestParser::fromObject(OrderedJson object, Request base) const {
  std::string form;
  OrderedJson chat = OrderedJson::object(), completion;
  for (auto &[key, value] : object.get_ref<OrderedJson::object_t &>()) {
    if (value.is_null())
      continue;
    if (givesPrompt(key) && !form.empty())
      return fail(R"(the request has both "{}" and "{}"; give one)", form, key);
    if (givesPrompt(key))
      form = key;
    if (isConversationKey(key))
      chat[key] = std::move(value);
    else if (key == "completion")
      completion = std::move(value);
  }
  if (form.empty())
    return fail(R"(the request has none of "prompt", "tokens" and "messages")");
  const OrderedJson &value = object.at(form);
  LLMC_ASSIGN(Request request, fromForm(form, value, std::move(chat), std::move(base)));
  const std::string prompt = form == "prompt" && request.continuesPrompt ? value : "";
  if (!completion.is_null())
    LLMC_TRY(appendCompletion(request, prompt, completion).within("completion"));
  return request;
}

} // namespace llmc
