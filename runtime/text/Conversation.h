// A conversation as requests and training rows give it, made ready for a chat template.
#pragma once

#include "runtime/base/Json.h"

namespace llmc {

class Tokenizer;

/// Keys keep their written order, which templates print.
struct Conversation {
  /// One object or more. Each has a "role" and no null member.
  OrderedJson messages;
  OrderedJson tools;     ///< Null, or a list of objects.
  OrderedJson variables; ///< Null, or an object: "chat_template_kwargs".

  /// Whether the last turn is the assistant's.
  bool finished() const { return messages.back()["role"] == "assistant"; }
};

/// Whether `readConversation` reads this key.
bool isConversationKey(std::string_view key);

/// Reads "messages", "tools" and "chat_template_kwargs" of `object`, and no other key. `system`
/// opens a conversation that has no system message.
Result<Conversation> readConversation(OrderedJson object,
                                      const std::optional<std::string> &system = std::nullopt);

/// Keeps the text of users and tools from becoming special tokens. What the template then renders
/// is for Tokenizer::encodeRendered(). A template that deletes text can join the parts of a token,
/// and needs `everywhere`.
void escapeUsersText(Conversation &conversation, const Tokenizer &tokenizer, bool everywhere);

OrderedJson chatMessage(std::string_view role, std::string_view content);

/// These are read in any letter case.
bool isStandardRole(std::string_view role);

/// Whether the message's content is a list of {"type": "text", "text": ...}.
bool hasTextParts(const OrderedJson &message);

} // namespace llmc
