#include "runtime/server/ReplyWriter.h"

#include "runtime/server/Text.h"
#include "runtime/text/Tokenizer.h"
#include "runtime/text/Unicode.h"

#include <random>

namespace llmc::server {
namespace {

std::string randomId(size_t length) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::mt19937_64 random(std::random_device{}());
  std::string id(length, ' ');
  std::ranges::generate(id, [&] { return kLetters[random() % kLetters.size()]; });
  return id;
}

/// JSON has no infinity, and this is OpenAI's number for it.
double finite(float logprob) { return std::max<double>(logprob, -9999); }

/// A token that is part of a character is spelled in escapes, so that no two look alike.
std::string labelOf(const std::string &bytes) {
  if (checkUtf8(bytes).ok())
    return bytes;
  std::string label = "bytes:";
  for (const unsigned char byte : bytes)
    label += fmt::format("\\x{:02x}", byte);
  return label;
}

OrderedJson describeToken(const std::string &bytes, float logprob) {
  return {{"token", labelOf(bytes)},
          {"logprob", finite(logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

} // namespace

std::string eventOf(std::string_view data) { return fmt::format("data: {}\n\n", data); }

ReplyWriter::ReplyWriter(ReplyOptions options, std::span<const Request> requests, int64_t samples)
    : options_(std::move(options)), tokenizer_(requests.front().tokenizer),
      hasLogprobs_(requests.front().settings.logprobs || requests.front().settings.topLogprobs > 0),
      alternatives_(requests.front().settings.topLogprobs), samples_(samples),
      id_((options_.isChat ? "chatcmpl-" : "cmpl-") + randomId(24)), created_(std::time(nullptr)) {
  for (const Request &request : requests) {
    Choice &choice = choices_.emplace_back(
        Choice{.parser = ReplyParser(request.reply), .promptLength = std::ssize(request.prompt)});
    if (options_.echoes) {
      choice.tokens = request.prompt;
      choice.prompt = tokenizer_ ? tokenizer_->decode(request.prompt) : "";
    }
  }
}

std::string ReplyWriter::push(size_t index, const Output &more,
                              const std::optional<Ending> &ending) {
  Choice &choice = choices_[index];
  choice.unwritten.append(more);
  choice.newTokens += std::ssize(more.tokens);
  choice.ending = ending;
  OrderedJson piece = options_.streams ? write(index) : OrderedJson();
  return piece.is_null() ? ""
                         : eventOf(textOf(envelope(OrderedJson::array({std::move(piece)}),
                                                   options_.hasRunningUsage)));
}

std::string ReplyWriter::finish() {
  std::string whole = textOf(envelope(OrderedJson::array(), true));
  if (options_.streams)
    return (options_.endsWithUsage ? eventOf(whole) : "") + eventOf("[DONE]");
  // One choice at a time, since JSON values take ten times the memory of their text.
  std::string choices;
  for (size_t index = 0; index < choices_.size(); ++index)
    choices.append(index > 0 ? "," : "").append(textOf(write(index)));
  constexpr std::string_view kList = R"("choices":[)";
  return whole.insert(whole.find(kList) + kList.size(), choices);
}

OrderedJson ReplyWriter::write(size_t index) {
  Choice &choice = choices_[index];
  const Output piece = std::exchange(choice.unwritten, {});
  choice.tokens.insert(choice.tokens.end(), piece.tokens.begin(), piece.tokens.end());
  OrderedJson written = {{"index", index}};
  const OrderedJson said = options_.isChat
                               ? writeMessage(choice, piece)
                               : OrderedJson(std::exchange(choice.prompt, {}) + piece.text);
  const bool hasIds = options_.hasTokenIds || !tokenizer_;
  if (std::exchange(choice.hasBegun, true) && (said.empty() || said == OrderedJson("")) &&
      !choice.ending && !hasLogprobs_ && !hasIds)
    return nullptr;
  written[!options_.isChat ? "text" : options_.streams ? "delta" : "message"] = said;
  if (hasIds)
    written["token_ids"] = piece.tokens;
  written["logprobs"] = hasLogprobs_ ? writeLogprobs(choice, piece) : OrderedJson();
  OrderedJson &reason = written["finish_reason"];
  if (choice.ending)
    reason = choice.ending->reason == FinishReason::Length ? "length"
             : choice.calls > 0                            ? "tool_calls"
                                                           : "stop";
  return written;
}

OrderedJson ReplyWriter::writeMessage(Choice &choice, const Output &piece) {
  Reply reply = choice.parser.push(piece.text);
  if (choice.ending)
    reply.append(choice.parser.finish());
  OrderedJson message = OrderedJson::object();
  if (!choice.hasBegun)
    message = {{"role", "assistant"},
               {"content", reply.calls.empty() ? OrderedJson("") : OrderedJson()}};
  if (!reply.content.empty())
    message["content"] = reply.content;
  // Clients know it by either name.
  for (const char *key : {"reasoning", "reasoning_content"})
    if (!reply.reasoning.empty())
      message[key] = reply.reasoning;
  for (const auto &[name, arguments] : reply.calls) {
    // Mistral's templates take no other form of id.
    OrderedJson call = {{"id", randomId(9)},
                        {"type", "function"},
                        {"function", {{"name", name}, {"arguments", arguments}}}};
    if (options_.streams)
      call["index"] = choice.calls;
    message["tool_calls"].push_back(std::move(call));
    ++choice.calls;
  }
  return message;
}

std::string ReplyWriter::bytesOf(int32_t token) const {
  const std::string bytes =
      tokenizer_ ? tokenizer_->bytesOf(token).append(tokenizer_->specialText(token)) : "";
  return bytes.empty() ? fmt::format("token_id:{}", token) : bytes;
}

OrderedJson ReplyWriter::writeLogprobs(Choice &choice, const Output &piece) const {
  OrderedJson content = OrderedJson::array(), tokens = content, logprobs = content, tops = content,
              offsets = content;
  const auto addToken = [&] {
    const std::string bytes = bytesOf(choice.tokens[choice.reportedTokens++]);
    tokens.push_back(labelOf(bytes));
    offsets.push_back(choice.reportedCharacters);
    choice.reportedCharacters +=
        std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
    return bytes;
  };
  // Nothing comes before the first token of a prompt.
  if (options_.echoes && choice.reportedTokens == 0) {
    addToken();
    logprobs.push_back(nullptr);
    tops.push_back(nullptr);
  }
  for (size_t place = 0; place < piece.logprobs.size(); ++place) {
    const std::string bytes = addToken();
    OrderedJson top = options_.isChat ? OrderedJson::array() : OrderedJson::object();
    for (const auto [token, logprob] :
         std::span(piece.alternatives).subspan(place * alternatives_, alternatives_))
      if (token >= 0 && options_.isChat)
        top.push_back(describeToken(bytesOf(token), logprob));
      else if (token >= 0)
        top.emplace(labelOf(bytesOf(token)), finite(logprob));
    if (options_.isChat) {
      content.push_back(describeToken(bytes, piece.logprobs[place]));
      content.back()["top_logprobs"] = std::move(top);
    } else {
      logprobs.push_back(finite(piece.logprobs[place]));
      top.emplace(labelOf(bytes), finite(piece.logprobs[place]));
      tops.push_back(std::move(top));
    }
  }
  if (options_.isChat)
    return {{"content", std::move(content)}};
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(logprobs)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

OrderedJson ReplyWriter::envelope(OrderedJson choices, bool hasUsage) const {
  const char *kind = !options_.isChat   ? "text_completion"
                     : options_.streams ? "chat.completion.chunk"
                                        : "chat.completion";
  OrderedJson reply = {{"id", id_},
                       {"object", kind},
                       {"created", created_},
                       {"model", options_.model},
                       {"choices", std::move(choices)}};
  if (!hasUsage)
    return reply;
  int64_t prompt = 0, cached = 0, completion = 0;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const Choice &choice = choices_[index];
    completion += choice.newTokens;
    if (index % samples_ == 0) {
      prompt += choice.promptLength;
      cached += choice.ending ? choice.ending->cachedTokens : 0;
    }
  }
  reply["usage"] = {{"prompt_tokens", prompt},
                    {"completion_tokens", completion},
                    {"total_tokens", prompt + completion},
                    {"prompt_tokens_details", {{"cached_tokens", cached}}}};
  return reply;
}

} // namespace llmc::server
