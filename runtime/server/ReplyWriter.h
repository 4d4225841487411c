// Writes the answers of one call as OpenAI's clients read them: whole, or as a stream of events.
#pragma once

#include "runtime/decode/Request.h"
#include "runtime/server/Call.h"
#include "runtime/text/reply/ReplyParser.h"

namespace llmc::server {

class ReplyWriter {
public:
  /// There is a request for each choice, and `samples` in a row share a prompt.
  ReplyWriter(ReplyOptions options, std::span<const Request> requests, int64_t samples);

  /// Takes more of a choice's answer. Returns the events for it, if the reply streams.
  std::string push(size_t choice, const Output &more, const std::optional<Ending> &ending);
  /// Once all have ended: the last events, or else the whole body.
  std::string finish();

private:
  struct Choice {
    std::vector<int32_t> tokens; ///< The prompt if it is echoed, then the answer so far.
    std::string prompt;          ///< As text, if it is echoed.
    ReplyParser parser;
    int64_t promptLength = 0;
    Output unwritten;
    std::optional<Ending> ending;
    int64_t newTokens = 0, calls = 0;
    size_t reportedTokens = 0, reportedCharacters = 0;
    bool hasBegun = false;
  };

  /// Of all that is unwritten. Null if a stream has nothing to say yet.
  OrderedJson write(size_t index);
  OrderedJson writeMessage(Choice &choice, const Output &piece);
  OrderedJson writeLogprobs(Choice &choice, const Output &piece) const;
  std::string bytesOf(int32_t token) const;
  OrderedJson envelope(OrderedJson choices, bool hasUsage) const;

  ReplyOptions options_;
  const Tokenizer *tokenizer_;
  bool hasLogprobs_;
  size_t alternatives_, samples_;
  std::string id_;
  int64_t created_;
  std::vector<Choice> choices_;
};

/// A server-sent event.
std::string eventOf(std::string_view data);

} // namespace llmc::server
