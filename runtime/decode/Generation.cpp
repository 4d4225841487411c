#include "runtime/decode/Generation.h"

#include "runtime/decode/TokenBans.h"

#include <set>

namespace llmc {
namespace {

/// Keeps a logit divided by the temperature finite.
constexpr float kLeastTemperature = 1e-6F;

} // namespace

Generation::Generation(Request &request, const Artifact &artifact)
    : DecodePolicy(request), settings_(std::move(request.settings)),
      vocabulary_(artifact.vocabulary), tokenizer_(request.tokenizer),
      continuesPrompt_(request.continuesPrompt), shownSpecials_(std::move(request.shownSpecials)) {
  footprint_.length += std::min(settings_.newTokenLimit(promptLength()),
                                artifact.maxSequenceLength - promptLength());
  footprint_.sequences = settings_.numBeams;

  Sequence &first = sequences_.front();
  if (tokenizer_)
    text_.emplace(*tokenizer_, std::span(first.tokens).first(continuesPrompt_ ? promptLength() : 0),
                  settings_.stop);
  if (settings_.repetitionPenalty != 1)
    first.seen.resize(ceilDiv(vocabulary_, 32));
  for (const int32_t token : first.tokens)
    first.see(token);
  if (maxNewTokens() == 0 && !(settings_.promptLogprobs && promptLength() > 1))
    finish(FinishReason::Length);
}

bool Generation::isEos(int32_t token) const {
  return std::ranges::find(settings_.eosTokens, token) != settings_.eosTokens.end();
}

SamplingSettings Generation::sampling(int64_t sequence, int64_t length) const {
  SamplingSettings pick{.stream =
                            randomStream(settings_.seed, settings_.sample.value_or(0), sequence),
                        .draw = static_cast<int>(length - promptLength()),
                        .topP = 1,
                        .repetitionPenalty = settings_.repetitionPenalty,
                        .minKept = 1,
                        .reportsLogprob = settings_.reportsLogprobs(),
                        .alternatives = static_cast<int>(settings_.topLogprobs)};
  if (settings_.samples()) {
    pick.temperature = std::max(settings_.temperature, kLeastTemperature);
    pick.topK = settings_.topK < vocabulary_ ? settings_.topK : 0;
    pick.topP = settings_.topP;
    pick.minP = settings_.minP;
  }
  return pick;
}

void Generation::listBans(int64_t sequence, int64_t length, std::vector<int32_t> &bans) const {
  llmc::listBans(settings_, sequences_[sequence].tokens, length, promptLength(), bans);
  std::erase_if(bans, [&](int32_t token) { return token >= vocabulary_; });
}

Status Generation::explainNoPick(int64_t sequence) const {
  const int64_t length = std::ssize(sequences_[sequence].tokens);
  std::vector<int32_t> bans;
  listBans(sequence, length, bans);
  if (std::ssize(std::set(bans.begin(), bans.end())) < vocabulary_)
    return {};
  return fail("the request's settings forbid every token after the first {}", length);
}

void Generation::emitSettledText() {
  const std::string_view settled = text_->settled();
  output_.text += settled.substr(std::exchange(emittedBytes_, settled.size()));
}

bool Generation::emit(int32_t token) {
  output_.tokens.push_back(token);
  if (!text_)
    return true;
  text_->push(token, std::ranges::count(shownSpecials_, token) > 0);
  emitSettledText();
  return !text_->stopped();
}

void Generation::finish(FinishReason reason) {
  if (text_) {
    text_->finish();
    emitSettledText();
  }
  // Text that the tokenizer held back to the very end may complete a stop string.
  const bool stoppedLate = reason == FinishReason::Length && text_ && text_->stopped();
  reason_ = stoppedLate ? FinishReason::Stop : reason;
}

} // namespace llmc
