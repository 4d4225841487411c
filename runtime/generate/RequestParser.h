// Turns text, conversations and lines of JSON into requests, with a checkpoint's own tokenizer.
#pragma once

#include "runtime/generate/Request.h"
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Tokenizer.h"

namespace llmc {

struct ChatOptions {
  bool wrapsPrompts = false;         ///< A text prompt is a user's message.
  std::optional<std::string> system; ///< Opens each conversation that has no system message.
};

class RequestParser {
public:
  /// Loads the tokenizer in `checkpoint`, which may be empty. If there is none, or it cannot be
  /// read, only the requests that need it fail. A request starts out with `defaults`.
  RequestParser(std::filesystem::path checkpoint, int64_t vocabulary, GenerationSettings defaults,
                ChatOptions chat, const std::function<void(const std::string &)> &warn);

  /// Null if there is none.
  const Tokenizer *tokenizer() const { return tokenizer_.ok() ? tokenizer_->get() : nullptr; }

  Result<Request> fromText(std::string_view text);
  /// A list of objects with "role" and "content".
  Result<Request> fromMessages(nlohmann::json messages);
  /// An object with one of "prompt", "tokens" and "messages", and any settings.
  Result<Request> fromJson(std::string_view line);

private:
  Result<Request> fromTokens(const nlohmann::json &tokens) const;

  std::filesystem::path checkpoint_;
  int64_t vocabulary_;
  GenerationSettings defaults_;
  ChatOptions chat_;
  Result<std::unique_ptr<Tokenizer>> tokenizer_;
  std::optional<Result<std::unique_ptr<ChatTemplate>>> template_; ///< Loaded on first use.
};

} // namespace llmc
