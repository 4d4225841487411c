#include "runtime/decode/DecodePolicy.h"

#include "runtime/decode/BeamSearch.h"
#include "runtime/decode/Policies.h"
#include "runtime/decode/SpeculativePolicy.h"
#include "runtime/decode/TokenBans.h"

namespace llmc {
namespace {

Status checkBeams(const GenerationSettings &settings, const Artifact &artifact) {
  if (settings.numBeams > artifact.maxBatch)
    return fail("num_beams is {}, over the limit of {} (compile's --max-batch{})",
                settings.numBeams, artifact.maxBatch,
                artifact.mesh.replicas() > 1 ? ", shared among the replicas" : "");
  if (settings.numBeams > 1 && settings.reportsLogprobs())
    return fail("logprobs is for one beam; score the answer of a beam search");
  if (settings.numBeams > 1 && (settings.penalizesAnswer() || !settings.logitBias.empty()))
    return fail("frequency_penalty, presence_penalty and logit_bias are for one beam");
  const int64_t candidates = std::min(BeamSearch::candidatesPerBeam(settings), artifact.vocabulary);
  if (settings.numBeams > 1 && candidates > kMaxCandidates)
    return fail("{} beams with {} EOS ids need {} candidates a beam, over the limit of {}",
                settings.numBeams, settings.eosTokens.size(), candidates, kMaxCandidates);
  return {};
}

/// A CUDA artifact has the sampler of the release that compiled it.
Status checkSampler(const Request &request, const Artifact &artifact) {
  const GenerationSettings &settings = request.settings;
  const auto lacks = [&](size_t field) {
    return std::cmp_less_equal(artifact.samplingSettingsBytes, field);
  };
  if (request.grammar && lacks(offsetof(SamplingSettings, bans)))
    return fail(
        "response_format and tool_choice need a newer CUDA artifact; compile the model again");
  if (bansTokens(settings) && lacks(offsetof(SamplingSettings, bans)))
    return fail("min_new_tokens, min_length, suppress_tokens, begin_suppress_tokens, bad_words_ids "
                "and no_repeat_ngram_size need a newer CUDA artifact; compile the model again");
  if ((settings.reportsLogprobs() || settings.penalizesAnswer() || !settings.logitBias.empty()) &&
      lacks(offsetof(SamplingSettings, biases)))
    return fail("logprobs, frequency_penalty, presence_penalty and logit_bias need a newer CUDA "
                "artifact; compile the model again");
  return {};
}

Status checkGeneration(const Request &request, const Artifact &artifact) {
  const GenerationSettings &settings = request.settings;
  if (!artifact.program(Phase::Prefill) || !artifact.program(Phase::Decode))
    return fail("the artifact has no programs for generation");
  LLMC_TRY(settings.check());
  LLMC_TRY(settings.checkAllApply());
  // As in transformers, a suppressed id outside the vocabulary is harmless, and a bad word's is
  // not.
  for (const std::vector<int32_t> &word : settings.badWords)
    LLMC_TRY(checkTokenIds(word, artifact.vocabulary).within("bad_words_ids"));
  if (!settings.logitBias.empty())
    LLMC_TRY(checkTokenIds({&settings.logitBias.rbegin()->first, 1}, artifact.vocabulary)
                 .within("logit_bias"));
  if (request.grammar && settings.numBeams > 1)
    return fail("response_format and tool_choice are for one beam");
  LLMC_TRY(checkSampler(request, artifact));
  if (!settings.stop.empty() && !request.tokenizer)
    return fail("stop strings need a tokenizer, and the model has none");
  return checkBeams(settings, artifact);
}

} // namespace

DecodePolicy::DecodePolicy(Request &request)
    : footprint_{std::ssize(request.prompt), std::ssize(request.prompt) - 1},
      reusesPrefix_(request.settings.reusePrefix),
      scope_{request.adapterSlot, std::hash<std::string>()(request.settings.cacheSalt)} {
  sequences_.push_back({std::move(request.prompt)});
}

Result<std::unique_ptr<DecodePolicy>> makePolicy(Request request, const Artifact &artifact,
                                                 const Tokenizer *tokenizer, bool speculates) {
  LLMC_TRY(checkPrompt(request.prompt, artifact));
  if (request.use == PromptUse::Scoring) {
    if (!artifact.program(Phase::Score))
      return fail("the artifact has no program for scoring");
    return makeScoringPolicy(std::move(request));
  }
  if (request.settings.ignoreEos)
    request.settings.eosTokens.clear();
  if (!request.tokenizer)
    request.tokenizer = tokenizer;
  LLMC_TRY(checkGeneration(request, artifact));
  if (request.settings.numBeams > 1)
    return makeBeamPolicy(std::move(request), artifact);
  if (speculates)
    return std::make_unique<SpeculativePolicy>(std::move(request), artifact);
  return std::make_unique<SamplingPolicy>(std::move(request), artifact);
}

} // namespace llmc
