// Finds an assistant's turn in what a chat template renders.
#pragma once

#include "runtime/text/ChatTemplate.h"

namespace llmc {

struct TurnText {
  /// The conversation so far, as the model sees it before it answers.
  std::string prompt;
  /// False if the turn departs from the generation prompt, whose rest is then cut off.
  bool promptIsWhole = true;
  /// The turn's reasoning, content and tool calls, and whatever the template puts after them.
  std::string turn;
  /// The end of `turn` that also follows a plain answer, such as "<|im_end|>\n". None if the turn
  /// ends in another way.
  std::optional<std::string> closing;
};

/// Of the last message of `conversation`, which has an earlier one. Fails if the template leaves
/// out the answer or one of its tool calls.
Result<TurnText> renderLastTurn(const ChatTemplate &chat, Conversation conversation);

} // namespace llmc
