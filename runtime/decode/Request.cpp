#include "runtime/decode/Request.h"

#include "kernels/abi/Random.h"
#include "runtime/base/Json.h"

#include <cmath>

namespace llmc {
namespace {

Status outsideVocabulary(std::string_view id, int64_t vocabulary) {
  return fail("token id {} is outside the vocabulary of {} (0 to {})", id, vocabulary,
              vocabulary - 1);
}

} // namespace

Status checkPrompt(std::span<const int32_t> prompt, const Artifact &artifact) {
  if (prompt.empty())
    return fail("the prompt is empty; it must have from 1 to {} tokens",
                artifact.maxSequenceLength);
  if (std::ssize(prompt) > artifact.maxSequenceLength)
    return fail("the prompt has {} tokens, over the limit of {} (compile's --max-seq-len)",
                prompt.size(), artifact.maxSequenceLength);
  return checkTokenIds(prompt, artifact.vocabulary);
}

Status checkTokenIds(std::span<const int32_t> tokens, int64_t vocabulary) {
  for (const int32_t token : tokens)
    if (token < 0 || token >= vocabulary)
      return outsideVocabulary(std::to_string(token), vocabulary);
  return {};
}

Result<std::vector<int32_t>> readTokenIds(const Json &tokens, int64_t vocabulary) {
  if (!tokens.is_array())
    return fail("tokens: expected a list of ids, found {}", jsonExcerpt(tokens));
  std::vector<int32_t> ids;
  for (const Json &token : tokens) {
    const double id = token.is_number() ? token.get<double>() : 0.5;
    if (id != std::floor(id))
      return fail("tokens: expected an id from 0 to {}, found {}", vocabulary - 1,
                  jsonExcerpt(token));
    if (id < 0 || id >= static_cast<double>(vocabulary))
      return outsideVocabulary(jsonExcerpt(token), vocabulary);
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

void Output::append(const Output &more) {
  tokens.insert(tokens.end(), more.tokens.begin(), more.tokens.end());
  text += more.text;
  logprobs.insert(logprobs.end(), more.logprobs.begin(), more.logprobs.end());
  alternatives.insert(alternatives.end(), more.alternatives.begin(), more.alternatives.end());
}

uint64_t randomStream(uint64_t seed, int64_t sample, int64_t beam) {
  // Scrambling between the sums keeps seed s at sample n + 1 apart from seed s + 1 at sample n.
  return scramble64(scramble64(scramble64(seed) + sample) + beam);
}

} // namespace llmc
