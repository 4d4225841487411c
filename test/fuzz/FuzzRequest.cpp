// What a client sends, and what a model writes back.
#include "runtime/model/ReplyRules.h"
#include "runtime/server/Call.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/reply/ReplyParser.h"
#include "test/fuzz/Fuzz.h"

namespace llmc::test {
namespace {

void fuzzCall(std::string_view body, bool isChat) {
  Result<server::Call> call = server::readCall(body, isChat, {"base", {"adapter"}});
  if (!accepted(call.status()))
    return;
  require(!call->prompts.empty() && call->samples >= 1, "a call has a choice");
  if (!isChat)
    return;
  const Result<Conversation> conversation = readConversation(std::move(call->prompts.front()));
  if (!accepted(conversation.status()))
    return;
  for (const ReplyFormat &format : replyFormats()) {
    const ReplySyntax syntax = replySyntaxOf(format, "", conversation->tools, call->settings);
    accepted(replyPatternOf(syntax, conversation->tools, call->settings).status());
  }
}

void fuzzReply(std::string_view text, const ReplyFormat &format) {
  const ReplySyntax syntax{.format = &format,
                           .mostCalls = 2,
                           .tools = std::make_shared<OrderedJson>(OrderedJson{{"f", {}}})};
  ReplyParser parser(syntax);
  Reply joined;
  for (size_t at = 0; at < text.size(); at += 3)
    joined.append(parser.push(text.substr(at, 3)));
  joined.append(parser.finish());
  require(joined == parseReply(syntax, text), "a reply does not depend on how it is cut");
  require(!messageOf(joined).dump().empty(), "it makes a message");
}

} // namespace

void fuzz(std::string_view input) {
  for (const bool isChat : {false, true})
    fuzzCall(input, isChat);
  if (checkUtf8(input).ok())
    for (const ReplyFormat &format : replyFormats())
      fuzzReply(input, format);
}

} // namespace llmc::test
