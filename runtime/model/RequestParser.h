// Turns text, conversations and lines of JSON into requests, with a checkpoint's own tokenizer.
#pragma once

#include "runtime/decode/Request.h"
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Tokenizer.h"

namespace llmc {

struct ChatOptions {
  bool wrapsPrompts = false;         ///< A text prompt is a user's message.
  std::optional<std::string> system; ///< Opens each conversation that has no system message.
};

/// A finished conversation is scored as it stands. Any other gets the generation prompt.
enum class PromptUse : uint8_t { Generation, Scoring };

class RequestParser {
public:
  /// Loads the tokenizer. If there is none, or it cannot be read, only the requests that need it
  /// fail. A request starts out with `defaults`.
  RequestParser(TextSource source, int64_t vocabulary, GenerationSettings defaults,
                ChatOptions chat, const std::function<void(const std::string &)> &warn);

  /// Null if there is none.
  const Tokenizer *tokenizer() const { return tokenizer_.ok() ? tokenizer_->get() : nullptr; }

  Result<Request> fromText(std::string_view text);
  /// An object with "messages", and perhaps "tools" and "chat_template_kwargs".
  Result<Request> fromConversation(nlohmann::ordered_json object, PromptUse use);
  /// An object with one of "prompt", "tokens" and "messages", and any settings.
  Result<Request> fromJson(std::string_view line, PromptUse use = PromptUse::Generation);

private:
  /// `chat` is an object, with the request's other keys for the template.
  Result<Request> fromPrompt(std::string_view text, nlohmann::ordered_json chat);
  Result<Request> fromTokens(const nlohmann::json &tokens) const;

  TextSource source_;
  int64_t vocabulary_;
  GenerationSettings defaults_;
  ChatOptions chat_;
  Result<std::unique_ptr<Tokenizer>> tokenizer_;
  std::optional<Result<std::unique_ptr<ChatTemplate>>> template_; ///< Loaded on first use.
};

} // namespace llmc
