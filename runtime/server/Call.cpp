#include "runtime/server/Call.h"

#include "runtime/server/Limits.h"
#include "runtime/text/Conversation.h"

#include <fmt/format.h>

#include <random>

namespace llmc::server {
namespace {

/// Null if `object` is none, or lacks the key.
const OrderedJson &at(const OrderedJson &object, const char *key) {
  static const OrderedJson kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

/// The keys that mean what one of llmc's does. A later one holds over an earlier.
constexpr std::pair<const char *, const char *> kSettings[] = {
    {"max_tokens", "max_new_tokens"},
    {"max_completion_tokens", "max_new_tokens"},
    {"min_tokens", "min_new_tokens"},
    {"temperature", nullptr},
    {"top_p", nullptr},
    {"min_p", nullptr},
    {"repetition_penalty", nullptr},
    {"frequency_penalty", nullptr},
    {"presence_penalty", nullptr},
    {"logit_bias", nullptr},
    {"stop", nullptr},
    {"ignore_eos", nullptr},
    {"response_format", nullptr},
    {"tool_choice", nullptr},
    {"parallel_tool_calls", nullptr},
    {"cache_salt", nullptr},
    {"reuse_prefix", nullptr}};

/// Each would change the answer, so it cannot be passed over.
constexpr const char *kLacked[] = {"suffix",
                                   "audio",
                                   "functions",
                                   "function_call",
                                   "continue_final_message",
                                   "use_beam_search",
                                   "guided_choice",
                                   "guided_grammar",
                                   "grammar",
                                   "structural_tag",
                                   "allowed_token_ids",
                                   "bad_words",
                                   "web_search_options"};

Status checkNothingIsLacked(const OrderedJson &body) {
  if (!at(body, "chat_template").is_null())
    return fail("a request cannot bring a chat_template; start the server with --chat-template");
  for (const char *key : kLacked)
    if (const OrderedJson &value = at(body, key);
        !value.empty() && value != false && value != OrderedJson(""))
      return fail("{} is not supported", key);
  if (at(body, "add_generation_prompt") == false)
    return fail("add_generation_prompt cannot be false");
  if (const OrderedJson &best = at(body, "best_of");
      !best.is_null() && best != 1 && best != at(body, "n"))
    return fail("best_of is not supported");
  return {};
}

Result<bool> readFlag(const OrderedJson &object, const char *key) {
  const OrderedJson &value = at(object, key);
  if (!value.is_null() && !value.is_boolean())
    return fail("{}: expected true or false, found {}", key, orderedJsonExcerpt(value));
  return value == true;
}

Result<ReplyOptions> readReplyOptions(const OrderedJson &body, bool isChat) {
  ReplyOptions reply{isChat};
  LLMC_ASSIGN(reply.streams, readFlag(body, "stream"));
  LLMC_ASSIGN(reply.endsWithUsage, readFlag(at(body, "stream_options"), "include_usage"));
  LLMC_ASSIGN(reply.hasRunningUsage,
              readFlag(at(body, "stream_options"), "continuous_usage_stats"));
  LLMC_ASSIGN(reply.echoes, readFlag(body, "echo"));
  LLMC_ASSIGN(reply.hasTokenIds, readFlag(body, "return_token_ids"));
  if (isChat && reply.echoes)
    return fail("echo is for /v1/completions");
  return reply;
}

/// vLLM's spellings.
Status readOtherFormats(const OrderedJson &body, GenerationSettings &settings) {
  const OrderedJson &structured = at(body, "structured_outputs");
  for (const auto &[key, value] : structured.items())
    if (key != "json" && key != "regex" && !value.is_null())
      return fail(R"(structured_outputs takes "json" or "regex")");
  for (const OrderedJson &given : {at(body, "guided_json"), at(structured, "json")}) {
    LLMC_ASSIGN(const OrderedJson schema,
                given.is_string() ? parseOrderedJson(given.get_ref<const std::string &>()) : given);
    if (!schema.is_null())
      LLMC_TRY(settings.set("response_format", {{"type", "json_schema"}, {"schema", schema}}));
  }
  for (const OrderedJson &regex : {at(body, "guided_regex"), at(structured, "regex")})
    if (!regex.is_null())
      LLMC_TRY(settings.set("response_format", {{"type", "regex"}, {"regex", regex}}));
  return {};
}

Status readLogprobs(const OrderedJson &body, const ReplyOptions &reply,
                    GenerationSettings &settings) {
  const OrderedJson &asked = at(body, "logprobs");
  if (reply.isChat || asked.is_boolean()) {
    LLMC_TRY(settings.set("logprobs", asked));
    LLMC_TRY(settings.set("top_logprobs", at(body, "top_logprobs")));
  } else {
    settings.logprobs = !asked.is_null();
    LLMC_TRY(settings.set("top_logprobs", asked).within("logprobs"));
  }
  // That is also what lets a request end with no new token.
  settings.promptLogprobs =
      reply.echoes && (settings.reportsLogprobs() || settings.maxNewTokens == 0);
  return {};
}

Status readSettings(const OrderedJson &body, const ReplyOptions &reply,
                    GenerationSettings &settings) {
  constexpr int64_t kDefaultCompletionTokens = 16;
  if (!settings.maxNewTokens)
    settings.maxNewTokens = reply.isChat ? INT32_MAX : kDefaultCompletionTokens;
  for (const auto &[key, own] : kSettings) {
    const Status outcome = settings.set(own ? own : key, at(body, key));
    LLMC_TRY(own ? outcome.within(key) : outcome);
  }
  const OrderedJson &topK = at(body, "top_k"), &seed = at(body, "seed");
  LLMC_TRY(settings.set("top_k", topK == -1 ? OrderedJson(0) : topK));
  settings.seed = uint64_t{std::random_device()()} << 32 | std::random_device()();
  LLMC_TRY(
      settings.set("seed", seed.is_number_integer() ? OrderedJson(seed.get<uint64_t>()) : seed));
  GenerationSettings more;
  LLMC_TRY(more.set("eos_token_id", at(body, "stop_token_ids")).within("stop_token_ids"));
  if (std::exchange(settings.ignoreEos, false))
    settings.eosTokens.clear();
  settings.eosTokens.insert(settings.eosTokens.end(), more.eosTokens.begin(), more.eosTokens.end());
  LLMC_TRY(readOtherFormats(body, settings));
  LLMC_TRY(readLogprobs(body, reply, settings));

  std::erase(settings.stop, "");
  if (settings.stop.size() > kMaxStops || more.eosTokens.size() > kMaxStops)
    return fail("stop and stop_token_ids may each have at most {} entries", kMaxStops);
  if (std::ranges::any_of(settings.stop,
                          [](const auto &stop) { return stop.size() > kMaxStopBytes; }))
    return fail("a stop string is over the limit of {} bytes", kMaxStopBytes);
  return settings.check();
}

/// Text or ids, or a list of either.
Result<std::vector<OrderedJson>> readPrompts(OrderedJson given) {
  if (!given.is_string() && (!given.is_array() || given.empty()))
    return fail("prompt: expected text, token ids or a list of either, found {}",
                orderedJsonExcerpt(given));
  if (given.is_string() || given.front().is_number())
    given = OrderedJson::array({std::move(given)});
  if (std::ssize(given) > kMaxChoices)
    return fail("there are {} prompts, over the limit of {}", given.size(), kMaxChoices);
  std::vector<OrderedJson> prompts;
  for (OrderedJson &prompt : given) {
    const char *key = prompt.is_array() ? "tokens" : "prompt";
    prompts.push_back({{key, std::move(prompt)}});
  }
  return prompts;
}

/// OpenAI's arguments are a string of JSON, and templates need the object.
void parseArguments(OrderedJson &call) {
  const OrderedJson &arguments = at(at(call, "function"), "arguments");
  if (!arguments.is_string())
    return;
  Result<OrderedJson> parsed = parseOrderedJson(arguments.get_ref<const std::string &>());
  call["function"]["arguments"] =
      parsed.ok() && parsed->is_object() ? *std::move(parsed) : OrderedJson::object();
}

} // namespace

Result<OrderedJson> parseBody(std::string_view body) {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJson(body).within("the body"));
  if (!object.is_object())
    return fail("the body must be a JSON object, not {}", orderedJsonExcerpt(object));
  LLMC_TRY(checkNothingIsLacked(object));
  return object;
}

Result<OrderedJson> conversationOf(OrderedJson &body) {
  if (!at(body, "messages").is_array())
    return fail("messages: expected a list, found {}", orderedJsonExcerpt(at(body, "messages")));
  OrderedJson conversation = {{"messages", std::move(body["messages"])}};
  for (OrderedJson &message : conversation["messages"]) {
    // Templates write the role into their special tokens.
    if (const OrderedJson &role = at(message, "role");
        !role.is_string() || !isStandardRole(role.get_ref<const std::string &>()))
      return fail(
          R"(messages: expected a "role" of "system", "developer", "user", "assistant" or "tool", found {})",
          orderedJsonExcerpt(role));
    if (at(message, "tool_calls").is_array())
      for (OrderedJson &call : message["tool_calls"])
        parseArguments(call);
  }
  if (!at(body, "tools").empty())
    conversation["tools"] = std::move(body["tools"]);
  OrderedJson variables = at(body, "chat_template_kwargs");
  if (const OrderedJson &effort = at(body, "reasoning_effort");
      !effort.is_null() && (variables.is_null() || variables.is_object()))
    variables["reasoning_effort"] = effort;
  conversation["chat_template_kwargs"] = std::move(variables);
  return conversation;
}

Result<std::string> chooseModel(const OrderedJson &body, const Offer &offer,
                                GenerationSettings &settings) {
  const OrderedJson &name = at(body, "model");
  // With one model, any name can only mean that one.
  if (offer.adapters.empty() || name.is_null() || name == offer.model)
    return offer.model;
  if (!name.is_string() ||
      std::ranges::count(offer.adapters, name.get_ref<const std::string &>()) == 0)
    return fail("there is no model {}; there are {}, {}", orderedJsonExcerpt(name), offer.model,
                fmt::join(offer.adapters, ", "))
        .as(ErrorKind::NoSuchModel);
  return settings.adapter = name;
}

Result<Call> readCall(std::string_view body, bool isChat, const Offer &offer) {
  LLMC_ASSIGN(OrderedJson object, parseBody(body));
  Call call{.settings = offer.defaults};
  LLMC_ASSIGN(call.reply, readReplyOptions(object, isChat));
  LLMC_ASSIGN(call.reply.model, chooseModel(object, offer, call.settings));
  LLMC_TRY(readSettings(object, call.reply, call.settings));
  if (isChat) {
    LLMC_ASSIGN(call.prompts.emplace_back(), conversationOf(object));
  } else {
    LLMC_ASSIGN(call.prompts, readPrompts(std::move(object["prompt"])));
  }
  const OrderedJson &samples = at(object, "n");
  const int64_t most = kMaxChoices / std::ssize(call.prompts);
  if (!samples.is_null() && !(samples.is_number_unsigned() && samples >= 1 && samples <= most))
    return fail("n is {}; it must be from 1 to {}", orderedJsonExcerpt(samples), most);
  call.samples = samples.is_null() ? 1 : samples.get<int64_t>();
  return call;
}

} // namespace llmc::server
