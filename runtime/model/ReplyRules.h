// What a request's tools and format mean for its reply: how it is parsed, and what it must match.
#pragma once

#include "runtime/decode/GenerationSettings.h"
#include "runtime/grammar/Grammar.h"
#include "runtime/text/ChatTemplate.h"
#include "runtime/text/Conversation.h"
#include "runtime/text/reply/ReplySyntax.h"

namespace llmc {

const ReplyFormat &replyFormatOf(const ChatTemplate &chat, const Tokenizer &tokenizer);

/// Those of the format's marks that are special tokens, which decoding would leave out.
std::vector<int32_t> specialMarksOf(const ReplyFormat &format, const Tokenizer &tokenizer);

/// `prompt` is what the template rendered, and `tools` the conversation's.
ReplySyntax replySyntaxOf(const ReplyFormat &format, std::string_view prompt,
                          const OrderedJson &tools, const GenerationSettings &settings);

/// Nothing if the reply is free.
Result<std::optional<Pattern>> replyPatternOf(const ReplySyntax &syntax, const OrderedJson &tools,
                                              const GenerationSettings &settings);

} // namespace llmc
