#include "runtime/api/Results.h"

#include "runtime/text/reply/ReplyParser.h"

#include <memory>

struct llmc_results {
  std::vector<llmc::api::Answer> answers;
  std::vector<llmc_result> views;
};

llmc_results *llmc::api::publish(std::vector<Answer> answers) {
  auto results = std::make_unique<llmc_results>();
  results->answers = std::move(answers);
  static_assert(sizeof(llmc_token_logprob) == sizeof(TokenLogprob));
  for (Answer &answer : results->answers)
    if (answer.hasText && answer.syntax.format)
      answer.message = messageOf(parseReply(answer.syntax, answer.output.text)).dump();
  for (const Answer &answer : results->answers)
    results->views.push_back(
        {.size = sizeof(llmc_result),
         .finish = answer.finish,
         .prompt = answer.prompt.data(),
         .prompt_count = answer.prompt.size(),
         .tokens = answer.output.tokens.data(),
         .token_count = answer.output.tokens.size(),
         .text = answer.hasText ? answer.output.text.c_str() : nullptr,
         .text_size = answer.output.text.size(),
         .logprobs = answer.output.logprobs.data(),
         .logprob_count = answer.output.logprobs.size(),
         .cached_count = static_cast<size_t>(answer.cachedTokens),
         .top_logprobs =
             reinterpret_cast<const llmc_token_logprob *>(answer.output.alternatives.data()),
         .top_logprob_count = answer.output.alternatives.size(),
         .message = answer.message.empty() ? nullptr : answer.message.c_str()});
  return results.release();
}

const llmc_result *llmc_results_at(const llmc_results *results, size_t index) {
  return index < results->views.size() ? &results->views[index] : nullptr;
}

void llmc_results_free(llmc_results *results) { delete results; }
