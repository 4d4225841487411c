// Turns text, conversations and lines of JSON into requests, with a checkpoint's own tokenizer.
#pragma once

#include "runtime/decode/Request.h"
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

  /// Null if there is none.
  const Tokenizer *tokenizer() const { return tokenizer_.ok() ? tokenizer_->get() : nullptr; }

  // Each gives `base`, with its prompt.
  Result<Request> fromText(std::string_view text, Request base) const;
  /// An object with "messages", and perhaps "tools" and "chat_template_kwargs".
  Result<Request> fromConversation(nlohmann::ordered_json object, Request base) const;
  /// An object with one of "prompt", "tokens" and "messages", and any settings.
  Result<Request> fromJson(std::string_view line, Request base) const;

private:
  /// `chat` is an object, with the request's other keys for the template.
  Result<Request> fromPrompt(std::string_view text, nlohmann::ordered_json chat,
                             Request base) const;

  TextSource source_;
  int64_t vocabulary_;
  ChatOptions chat_;
  Result<std::unique_ptr<Tokenizer>> tokenizer_;
  // The template is loaded on first use.
  mutable std::once_flag loadsTemplate_;
  mutable std::optional<Result<std::unique_ptr<ChatTemplate>>> template_;
};

} // namespace llmc
