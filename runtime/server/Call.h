// A body for /v1/chat/completions or /v1/completions, in llmc's own terms.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/decode/GenerationSettings.h"

namespace llmc::server {

/// How the reply is to be written.
struct ReplyOptions {
  bool isChat = false;
  std::string model;
  bool streams = false, endsWithUsage = false, hasRunningUsage = false;
  bool echoes = false, hasTokenIds = false;
};

struct Call {
  ReplyOptions reply;
  std::vector<OrderedJson> prompts; ///< Each is for RequestParser::fromObject().
  int64_t samples = 1;              ///< Of each prompt.
  GenerationSettings settings;

  bool needsGrammar() const {
    return settings.format.kind != OutputFormat::Kind::Text ||
           settings.toolChoice.kind == ToolChoice::Kind::Required;
  }
};

/// What a call may name, and what it gets if it says nothing.
struct Offer {
  std::string model;
  std::vector<std::string> adapters;
  GenerationSettings defaults;
};

/// A key that it does not know is passed over, as clients send many. One that asks for what llmc
/// lacks is refused.
Result<Call> readCall(std::string_view body, bool isChat, const Offer &offer);

/// The keys of `body` that make up its conversation, as a chat template needs them.
Result<OrderedJson> conversationOf(OrderedJson &body);

/// Sets the adapter that the "model" of `body` names, and returns the name to reply under.
Result<std::string> chooseModel(const OrderedJson &body, const Offer &offer,
                                GenerationSettings &settings);

Result<OrderedJson> parseBody(std::string_view body);

} // namespace llmc::server
