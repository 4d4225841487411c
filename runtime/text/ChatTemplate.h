// Formats a conversation with a checkpoint's own Jinja template, as transformers'
// apply_chat_template does. Generating, scoring and training all render here.
#pragma once

#include "runtime/text/TextSource.h"
#include "runtime/text/WallClock.h"

#include <nlohmann/json_fwd.hpp>

#include <memory>

namespace llmc {

struct Conversation;

class ChatTemplate {
public:
  virtual ~ChatTemplate() = default;
  /// The generation prompt opens the assistant's next turn. The text has its BOS already, so encode
  /// it without special tokens.
  virtual Result<std::string> render(const Conversation &conversation,
                                     bool addGenerationPrompt) const = 0;
  /// Whether the template's source has `word` in quotes, as it has any role of its own.
  virtual bool mentions(std::string_view word) const = 0;
  /// Whether it has `text` anywhere.
  virtual bool contains(std::string_view text) const = 0;
  bool deletesText() const { return contains("replace("); }
};

/// `specialTokens` is an object of strings, such as "bos_token", which the template sees.
Result<std::unique_ptr<ChatTemplate>> parseChatTemplate(std::string_view source,
                                                        const nlohmann::json &specialTokens,
                                                        const WallClock &clock = localNow);
Result<std::unique_ptr<ChatTemplate>> loadChatTemplate(const TextSource &source,
                                                       const WallClock &clock = localNow);

} // namespace llmc
