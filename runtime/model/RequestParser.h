// Turns text, conversations and lines of JSON into requests, with a checkpoint's own tokenizer.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/decode/Request.h"
#include "runtime/grammar/Grammar.h"
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Tokenizer.h"

#include <mutex>

namespace llmc {

struct ChatOptions {
  bool wrapsPrompts = false;         ///< A text prompt is a user's message.
  std::optional<std::string> system; ///< Opens each conversation that has no system message.
};

/// Any thread may use it.
class RequestParser {
public:
  /// Loads the tokenizer. If there is none, or it cannot be read, only the requests that need it
  /// fail.
  RequestParser(TextSource source, int64_t vocabulary, ChatOptions chat,
                const std::function<void(const std::string &)> &warn);

  const TextSource &source() const { return source_; }
  /// Null if there is none.
  const Tokenizer *tokenizer() const { return tokenizer_.ok() ? tokenizer_->get() : nullptr; }

  // Each gives `base`, with its prompt, and with the grammar that its settings ask for. That may
  // take seconds.
  Result<Request> fromText(std::string_view text, Request base) const;
  Result<Request> fromTokens(std::vector<int32_t> tokens, Request base) const;
  /// An object with "messages", and perhaps "tools" and "chat_template_kwargs".
  Result<Request> fromConversation(OrderedJson object, Request base) const;
  /// An object with one of "prompt", "tokens" and "messages", and perhaps a "completion".
  Result<Request> fromObject(OrderedJson object, Request base) const;

  /// Makes a request score only `completion`, text or ids. `prompt` is the text before it, if that
  /// is a plain one.
  Status appendCompletion(Request &request, std::string_view prompt,
                          const OrderedJson &completion) const;

  /// Comes before fromObject(), and takes every key which that does not read.
  static Status readSettings(const OrderedJson &object, GenerationSettings &settings);

private:
  struct Template {
    std::unique_ptr<ChatTemplate> chat;
    const ReplyFormat *format = nullptr;
    std::vector<int32_t> marks;
  };

  /// `chat` is an object, with the request's other keys for the template.
  Result<Request> fromPrompt(std::string_view text, OrderedJson chat, Request base) const;
  Result<Request> fromForm(const std::string &form, const OrderedJson &value, OrderedJson chat,
                           Request base) const;
  Result<Request> constrain(Request request, const OrderedJson &tools) const;
  const Result<Template> &loadTemplate() const;

  TextSource source_;
  int64_t vocabulary_;
  ChatOptions chat_;
  Result<std::unique_ptr<Tokenizer>> tokenizer_;
  // These two are made on first use.
  mutable std::once_flag loadsTemplate_, makesGrammars_;
  mutable std::optional<Result<Template>> template_;
  mutable std::optional<GrammarCompiler> grammars_;
};

} // namespace llmc
