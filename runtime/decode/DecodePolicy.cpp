#include "runtime/decode/DecodePolicy.h"

#include "runtime/decode/BeamSearch.h"
#include "runtime/decode/Policies.h"
#include "runtime/decode/TokenBans.h"

namespace llmc {
namespace {

Status checkBeams(const GenerationSettings &settings, const Artifact &artifact) {
  if (settings.numBeams > artifact.maxBatch)
    return fail("num_beams is {}, over the limit of {} (compile's --max-batch{})",
                settings.numBeams, artifact.maxBatch,
                artifact.mesh.replicas() > 1 ? ", shared among the replicas" : "");
  if (settings.numBeams > 1 && settings.logprobs)
    return fail("logprobs is for one beam; score the answer of a beam search");
  const int64_t candidates = std::min(BeamSearch::candidatesPerBeam(settings), artifact.vocabulary);
  if (settings.numBeams > 1 && candidates > kMaxCandidates)
    return fail("{} beams with {} EOS ids need {} candidates a beam, over the limit of {}",
                settings.numBeams, settings.eosTokens.size(), candidates, kMaxCandidates);
  return {};
}

/// A CUDA artifact has the sampler of the release that compiled it.
Status checkSampler(const GenerationSettings &settings, const Artifact &artifact) {
  const auto lacks = [&](size_t field) {
    return std::cmp_less_equal(artifact.samplingSettingsBytes, field);
  };
  if (bansTokens(settings) && lacks(offsetof(SamplingSettings, bans)))
    return fail("min_new_tokens, min_length, suppress_tokens, begin_suppress_tokens, bad_words_ids "
                "and no_repeat_ngram_size need a newer CUDA artifact; compile the model again");
  if (settings.logprobs && lacks(offsetof(SamplingSettings, reportsLogprob)))
    return fail("logprobs needs a newer CUDA artifact; compile the model again");
  return {};
}

Status checkGeneration(const GenerationSettings &settings, const Artifact &artifact,
                       const Tokenizer *tokenizer) {
  if (!artifact.program(Phase::Prefill) || !artifact.program(Phase::Decode))
    return fail("the artifact has no programs for generation");
  LLMC_TRY(settings.check());
  LLMC_TRY(settings.checkAllApply());
  // As in transformers, a suppressed id outside the vocabulary is harmless, and a bad word's is
  // not.
  for (const std::vector<int32_t> &word : settings.badWords)
    LLMC_TRY(checkTokenIds(word, artifact.vocabulary).within("bad_words_ids"));
  LLMC_TRY(checkSampler(settings, artifact));
  if (!settings.stop.empty() && !tokenizer)
    return fail("stop strings need a tokenizer, and the model has none");
  return checkBeams(settings, artifact);
}

} // namespace

Result<std::unique_ptr<DecodePolicy>> makePolicy(Request request, const Artifact &artifact,
                                                 const Tokenizer *tokenizer) {
  LLMC_TRY(checkPrompt(request.prompt, artifact));
  if (request.use == PromptUse::Scoring) {
    if (!artifact.program(Phase::Score))
      return fail("the artifact has no program for scoring");
    return makeScoringPolicy(std::move(request));
  }
  if (request.settings.ignoreEos)
    request.settings.eosTokens.clear();
  LLMC_TRY(checkGeneration(request.settings, artifact, tokenizer));
  return (request.settings.numBeams > 1 ? makeBeamPolicy : makeSamplingPolicy)(std::move(request),
                                                                               artifact, tokenizer);
}

} // namespace llmc
