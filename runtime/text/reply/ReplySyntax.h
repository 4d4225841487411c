// How a model marks the reasoning and the tool calls in its replies.
#pragma once

#include "runtime/base/Json.h"

#include <array>
#include <memory>
#include <span>
#include <string>

namespace llmc {

/// How the name and the arguments of a call are written.
enum class CallNotation : uint8_t {
  Json,     ///< {"name": "f", "arguments": {"a": 1}}, or a list of such objects.
  NameJson, ///< f[ARGS]{"a": 1}
  Xml,      ///< <function=f><parameter=a>1</parameter></function>
  KeyValue, ///< f<arg_key>a</arg_key><arg_value>1</arg_value>
  Braces,   ///< call:f{a:1,b:<|"|>text<|"|>}
  Python,   ///< [f(a=1)], or without the list one on each line, or as Json.
  Listed,   ///< Calls between marks of their own, each f, a separator and {"a": 1}.
  Fenced,   ///< The same with "function", the separator, f, and a fenced block of JSON.
  Harmony,  ///< {"a": 1}, in a message whose header has to=functions.f
};

inline constexpr std::string_view kListedOpen = "<｜tool▁call▁begin｜>";
inline constexpr std::string_view kListedSeparator = "<｜tool▁sep｜>";
inline constexpr std::string_view kListedClose = "<｜tool▁call▁end｜>";

/// In Harmony a reply is several messages. Each is a header that names its channel, kHeaderEnd, its
/// text, and the format's `thoughtClose`.
inline constexpr std::string_view kHeaderEnd = "<|message|>", kRecipient = "to=functions.";

struct ReplyFormat {
  std::string_view signature; ///< What only the chat templates of this format have in them.
  CallNotation notation = CallNotation::Json;
  std::string_view callOpen, callClose; ///< Without a close, the call ends where its JSON does.
  std::string_view padding;             ///< What the model writes just inside those two.
  std::string_view argumentsKey =
      "arguments";               ///< Or the mark that follows the name, or for Braces the quote.
  bool opensAreOptional = false; ///< A reply that starts as a call's JSON does is that call.
  std::string_view thoughtOpen = "<think>", thoughtClose = "</think>";
  std::array<std::string_view, 2> otherMarks; ///< Those may be special tokens too.
};

/// A template has the first whose signature it holds. The last has none.
std::span<const ReplyFormat> replyFormats();

/// What the parser must know of one request.
struct ReplySyntax {
  const ReplyFormat *format = nullptr; ///< Null for a plain prompt, whose answer is all content.
  bool startsInThought = false;        ///< The prompt has opened one.
  bool isVerbatim = false;             ///< A grammar decides the content, which may hold any mark.
  int64_t mostCalls = 0; ///< With 0, the marks of a call are content. Later ones are dropped.
  /// Each tool's schema, by its name. It is there if `mostCalls` is not 0.
  std::shared_ptr<const OrderedJson> tools;
};

} // namespace llmc
