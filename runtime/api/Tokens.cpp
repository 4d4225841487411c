// llmc_tokenize and llmc_detokenize.
#include "runtime/api/Error.h"
#include "runtime/api/Requests.h"
#include "runtime/api/Results.h"
#include "runtime/api/Structs.h"

using namespace llmc;
using namespace llmc::api;

llmc_error *llmc_tokenize(const llmc_model *model, const llmc_request *request,
                          llmc_results **results) {
  return withoutExceptions(LLMC_ERROR_RUN, [&]() -> llmc_error * {
    if (results)
      *results = nullptr;
    if (!model || !request || !results)
      return errorOf(LLMC_ERROR_USAGE, fail("model, request or results is NULL"));
    const auto given = readRequests(*model, request, 1, PromptUse::Generation);
    if (!given.ok())
      return errorOf(LLMC_ERROR_USAGE, given.status());
    const auto prepared = prepareRequests(*model, *given, PromptUse::Generation);
    if (prepared.ok())
      *results = publish({{.finish = LLMC_FINISH_STOP, .prompt = prepared->front().prompt}});
    return errorOf(LLMC_ERROR_REQUEST, prepared.status());
  });
}

llmc_error *llmc_detokenize(const llmc_model *model, const int32_t *tokens, size_t count,
                            llmc_results **results) {
  return withoutExceptions(LLMC_ERROR_RUN, [&]() -> llmc_error * {
    if (results)
      *results = nullptr;
    const auto ids = readList("tokens", tokens, count);
    if (!model || !results || !ids.ok())
      return errorOf(LLMC_ERROR_USAGE, fail("model, tokens or results is NULL"));
    const Tokenizer *tokenizer = model->loaded->parser().tokenizer();
    const Status valid = tokenizer ? checkTokenIds(*ids, model->info.vocabulary)
                                   : fail("the model has no tokenizer");
    if (valid.ok())
      *results = publish({{.finish = LLMC_FINISH_STOP,
                           .output = {.text = tokenizer->spell(*ids)},
                           .hasText = true}});
    return errorOf(LLMC_ERROR_REQUEST, valid);
  });
}
