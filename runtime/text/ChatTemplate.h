// Formats a conversation with a checkpoint's own Jinja template.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <memory>

namespace llmc {

class ChatTemplate {
public:
  virtual ~ChatTemplate() = default;
  /// The prompt for the assistant's next turn after `messages`, a list of {"role", "content"}.
  /// It has its BOS already, so encode it without special tokens.
  virtual Result<std::string> render(const nlohmann::json &messages) const = 0;
};

/// One entry of a conversation.
nlohmann::json chatMessage(std::string_view role, std::string_view content);

/// `config` is tokenizer_config.json, which gives the template its `bos_token` and the like.
Result<std::unique_ptr<ChatTemplate>> parseChatTemplate(std::string_view source,
                                                        const nlohmann::json &config);
/// Reads chat_template.jinja, or the template in tokenizer_config.json.
Result<std::unique_ptr<ChatTemplate>> loadChatTemplate(const std::filesystem::path &folder);

} // namespace llmc
