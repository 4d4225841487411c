#include "runtime/generate/Request.h"

#include "kernels/abi/Random.h"

namespace llmc {

Status checkPrompt(std::span<const int32_t> prompt, const Artifact &artifact) {
  if (prompt.empty())
    return fail("the prompt is empty; it must have from 1 to {} tokens",
                artifact.maxSequenceLength);
  if (std::ssize(prompt) > artifact.maxSequenceLength)
    return fail("the prompt has {} tokens, over the limit of {} (compile's --max-seq-len)",
                prompt.size(), artifact.maxSequenceLength);
  for (const int32_t token : prompt)
    if (token < 0 || token >= artifact.vocabulary)
      return outsideVocabulary(std::to_string(token), artifact.vocabulary);
  return {};
}

Status outsideVocabulary(std::string_view id, int64_t vocabulary) {
  return fail("token id {} is outside the vocabulary of {} (0 to {})", id, vocabulary,
              vocabulary - 1);
}

int64_t maxOpenRequests(const Artifact &artifact) {
  return std::max<int64_t>(1000, 4 * artifact.maxBatch * artifact.mesh.replicas());
}

uint64_t randomStream(uint64_t seed, int64_t place, int64_t beam) {
  // Scrambling between the sums keeps seed s at place p + 1 apart from seed s + 1 at place p.
  return scramble64(scramble64(scramble64(seed) + place) + beam);
}

} // namespace llmc
