#include "runtime/server/Tokens.h"

namespace llmc::server {
namespace {

Result<const RequestParser *> parserFor(const OrderedJson &body, const Model &model,
                                        const Offer &offer) {
  Request request;
  LLMC_TRY(chooseModel(body, offer, request.settings).status());
  LLMC_ASSIGN(const RequestParser *parser, model.parserFor(request));
  if (!parser->tokenizer())
    return fail("the model has no tokenizer");
  return parser;
}

} // namespace

Result<OrderedJson> tokenize(std::string_view body, const Model &model, const Offer &offer) {
  LLMC_ASSIGN(OrderedJson object, parseBody(body));
  LLMC_ASSIGN(const RequestParser *parser, parserFor(object, model, offer));
  std::vector<int32_t> tokens;
  if (object.contains("messages")) {
    LLMC_ASSIGN(OrderedJson conversation, conversationOf(object));
    LLMC_ASSIGN(Request request, parser->fromObject(std::move(conversation), {}));
    tokens = std::move(request.prompt);
  } else {
    // The two servers have other defaults.
    const bool isPrompt = object.contains("prompt");
    const bool hasBos =
        isPrompt ? object["add_special_tokens"] != false : object["add_special"] == true;
    const OrderedJson &given = object[isPrompt ? "prompt" : "content"];
    if (!given.is_string())
      return fail(R"(expected "messages", or text as "prompt" or "content")");
    const auto &text = given.get_ref<const std::string &>();
    LLMC_ASSIGN(tokens, hasBos ? parser->tokenizer()->encodePrompt(text)
                               : parser->tokenizer()->encode(text, false));
  }
  return OrderedJson{{"count", tokens.size()},
                     {"max_model_len", model.artifact().maxSequenceLength},
                     {"tokens", tokens}};
}

Result<OrderedJson> detokenize(std::string_view body, const Model &model, const Offer &offer) {
  LLMC_ASSIGN(OrderedJson object, parseBody(body));
  LLMC_ASSIGN(const RequestParser *parser, parserFor(object, model, offer));
  LLMC_ASSIGN(const auto tokens, readTokenIds(Json(object["tokens"]), model.artifact().vocabulary));
  const std::string text = parser->tokenizer()->spell(tokens);
  return OrderedJson{{"prompt", text}, {"content", text}};
}

} // namespace llmc::server
