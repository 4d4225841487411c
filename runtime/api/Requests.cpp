#include "runtime/api/Requests.h"

#include "runtime/api/Error.h"
#include "runtime/api/Structs.h"
#include "runtime/text/Conversation.h"

#include <random>

namespace llmc::api {
namespace {

constexpr int64_t kNoTokenLimit = -1;

static_assert(static_cast<int>(EarlyStopping::Heuristic) == LLMC_EARLY_STOPPING_HEURISTIC &&
              static_cast<int>(EarlyStopping::Always) == LLMC_EARLY_STOPPING_ALWAYS &&
              static_cast<int>(EarlyStopping::Never) == LLMC_EARLY_STOPPING_NEVER);

llmc_settings defaultsOf(const llmc_model &model) {
  const GenerationSettings &defaults = *model.loaded->defaults();
  return {.size = sizeof(llmc_settings),
          .max_new_tokens = defaults.maxNewTokens.value_or(kNoTokenLimit),
          .top_k = defaults.topK,
          .num_beams = defaults.numBeams,
          .seed = std::random_device()(),
          .temperature = defaults.temperature,
          .top_p = defaults.topP,
          .min_p = defaults.minP,
          .repetition_penalty = defaults.repetitionPenalty,
          .length_penalty = defaults.lengthPenalty,
          .early_stopping = static_cast<int32_t>(defaults.earlyStopping),
          .stop = model.defaultStops.data(),
          .stop_count = model.defaultStops.size(),
          .eos_tokens = defaults.eosTokens.data(),
          .eos_token_count = defaults.eosTokens.size()};
}

Status applyJson(std::string_view text, GenerationSettings &settings) {
  LLMC_ASSIGN(const OrderedJson object, parseOrderedJson(text).within("more"));
  if (!object.is_object())
    return fail("more: expected an object, found {}", orderedJsonExcerpt(object));
  for (const auto &[key, value] : object.items())
    LLMC_TRY(settings.set(key, value));
  return {};
}

Result<GenerationSettings> readSettings(const llmc_model &model, const llmc_settings &pointee) {
  LLMC_ASSIGN(const llmc_settings given, readStruct(&pointee));
  if (given.early_stopping < 0 || given.early_stopping > LLMC_EARLY_STOPPING_NEVER)
    return fail("early_stopping is {}, which is no llmc_early_stopping", given.early_stopping);
  GenerationSettings settings = *model.loaded->defaults();
  settings.maxNewTokens =
      given.max_new_tokens == kNoTokenLimit ? std::nullopt : std::optional(given.max_new_tokens);
  settings.topK = given.top_k;
  settings.numBeams = given.num_beams;
  settings.seed = given.seed;
  settings.temperature = given.temperature;
  settings.topP = given.top_p;
  settings.minP = given.min_p;
  settings.repetitionPenalty = given.repetition_penalty;
  settings.lengthPenalty = given.length_penalty;
  settings.earlyStopping = static_cast<EarlyStopping>(given.early_stopping);

  LLMC_ASSIGN(const auto stops, readList("stop", given.stop, given.stop_count));
  if (std::ranges::count(stops, nullptr) > 0)
    return fail("stop holds a NULL");
  settings.stop.assign(stops.begin(), stops.end());
  LLMC_ASSIGN(const auto ends, readList("eos_tokens", given.eos_tokens, given.eos_token_count));
  settings.eosTokens.assign(ends.begin(), ends.end());
  if (given.more)
    LLMC_TRY(applyJson(given.more, settings));
  return settings;
}

/// Without `defaults`, only `more` of the settings is read.
Result<GivenRequest> readRequest(const llmc_model &model, const llmc_request &pointee,
                                 const llmc_settings *defaults) {
  LLMC_ASSIGN(const llmc_request given, readStruct(&pointee));
  LLMC_ASSIGN(const auto tokens, readList("tokens", given.tokens, given.token_count));
  LLMC_ASSIGN(const auto messages, readList("messages", given.messages, given.message_count));
  if (const int forms = !!given.text + !!given.tokens + !!given.messages + !!given.conversation;
      forms != 1)
    return fail("{} of text, tokens, messages and conversation are set; give one", forms);
  if (std::ranges::any_of(messages, [](llmc_message turn) { return !turn.role || !turn.content; }))
    return fail("a message's role or content is NULL");

  GivenRequest request{tokens};
  if (given.text)
    request.prompt = std::string_view(given.text);
  if (given.messages)
    request.prompt = messages;
  if (given.conversation)
    request.prompt = ConversationJson{given.conversation};
  if (defaults) {
    LLMC_ASSIGN(request.settings,
                readSettings(model, *(given.settings ? given.settings : defaults)));
  } else if (pointee.size > offsetof(llmc_request, completion)) {
    // A program that is older than that field may point them anywhere.
    LLMC_ASSIGN(const llmc_settings settings, readStruct(given.settings));
    if (settings.more)
      LLMC_TRY(applyJson(settings.more, request.settings));
  }
  request.completion = given.completion;
  return request;
}

Result<Request> parse(const RequestParser &parser, std::string_view text, Request base) {
  return parser.fromText(text, std::move(base));
}

Result<Request> parse(const RequestParser &parser, std::span<const int32_t> tokens, Request base) {
  return parser.fromTokens({tokens.begin(), tokens.end()}, std::move(base));
}

Result<Request> parse(const RequestParser &parser, std::span<const llmc_message> messages,
                      Request base) {
  OrderedJson object{{"messages", OrderedJson::array()}};
  for (const llmc_message &turn : messages)
    object["messages"].push_back(chatMessage(turn.role, turn.content));
  return parser.fromConversation(std::move(object), std::move(base));
}

Result<Request> parse(const RequestParser &parser, ConversationJson conversation, Request base) {
  LLMC_ASSIGN(OrderedJson object, parseOrderedJson(conversation.text).within("conversation"));
  return parser.fromConversation(std::move(object), std::move(base));
}

Result<Request> prepare(const llmc_model &model, const GivenRequest &given, PromptUse use) {
  LLMC_TRY(given.settings.check());
  Request base{.settings = given.settings, .use = use};
  LLMC_ASSIGN(const RequestParser *parser, model.loaded->parserFor(base));
  LLMC_ASSIGN(Request request,
              std::visit([&](auto prompt) { return parse(*parser, prompt, base); }, given.prompt));
  if (given.completion) {
    const auto *text = std::get_if<std::string_view>(&given.prompt);
    LLMC_TRY(parser->appendCompletion(request, text ? *text : "", given.completion)
                 .within("completion"));
  }
  return request;
}

} // namespace

Status withinRequest(const Status &status, size_t place, size_t count) {
  return count == 1 ? status : status.within(fmt::format("request {}", place));
}

Result<std::vector<GivenRequest>>
readRequests(const llmc_model &model, const llmc_request *requests, size_t count, PromptUse use) {
  LLMC_TRY(readList("requests", requests, count).status());
  const llmc_settings defaults = defaultsOf(model);
  std::vector<GivenRequest> all;
  // The caller's structs may be smaller or larger than ours, so each one's size leads to the next.
  const char *next = reinterpret_cast<const char *>(requests);
  while (all.size() < count) {
    const auto &pointee = *reinterpret_cast<const llmc_request *>(next);
    Result<GivenRequest> request =
        readRequest(model, pointee, use == PromptUse::Generation ? &defaults : nullptr);
    LLMC_TRY(withinRequest(request.status(), all.size(), count));
    all.push_back(*std::move(request));
    next += pointee.size;
  }
  return all;
}

Result<std::vector<Request>>
prepareRequests(const llmc_model &model, std::span<const GivenRequest> requests, PromptUse use) {
  std::vector<Request> all;
  for (const GivenRequest &given : requests) {
    Result<Request> request = prepare(model, given, use);
    LLMC_TRY(withinRequest(request.status(), all.size(), requests.size()));
    all.push_back(*std::move(request));
  }
  return all;
}

} // namespace llmc::api

llmc_error *llmc_settings_defaults(const llmc_model *model, llmc_settings *settings) {
  using namespace llmc::api;
  return withoutExceptions(LLMC_ERROR_RUN, [&] {
    return errorOf(LLMC_ERROR_USAGE, model && settings
                                         ? writeStruct(defaultsOf(*model), settings)
                                         : llmc::fail("{} is NULL", model ? "settings" : "model"));
  });
}
