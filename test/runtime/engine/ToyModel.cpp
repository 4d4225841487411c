#include "test/runtime/engine/ToyModel.h"

#include "kernels/abi/Random.h"

#include <algorithm>
#include <cmath>

namespace llmc::test {
namespace {

std::string textOf(int32_t id) {
  std::string text(1, static_cast<char>('a' + id % 3));
  if (id % 4 == 3)
    text += static_cast<char>('a' + id / 4 % 3);
  return text;
}

class ToyStream : public TextStream {
  std::string push(int32_t id) override { return textOf(id); }
  std::string finish() override { return ""; }
};

/// `ranked` is sorted by descending score.
void applyFilters(std::vector<Candidate> &ranked, const SamplingSettings &settings) {
  const auto keep = [&](size_t count) {
    ranked.resize(std::min(ranked.size(), std::max<size_t>(count, settings.minKept)));
  };
  const auto weight = [&](size_t place) { return std::exp(ranked[place].score - ranked[0].score); };
  if (settings.topK > 0)
    keep(settings.topK);
  double total = 0, mass = 0;
  for (size_t place = 0; place < ranked.size(); ++place)
    total += weight(place);
  size_t count = 0;
  while (count < ranked.size() && mass < settings.topP * total && weight(count) >= settings.minP)
    mass += weight(count++);
  keep(count);
}

} // namespace

uint64_t toyStateAfter(uint64_t state, int64_t token, int64_t position) {
  return state == kToyNan ? state : scramble64(state + ((position + 1) << 16 | token));
}

std::vector<float> toyLogits(uint64_t state) {
  std::vector<float> logits(kToyVocabulary);
  for (int token = 0; token < kToyVocabulary; ++token)
    logits[token] = static_cast<float>(scramble64(state + token) >> 40) * 0x1p-21F - 4;
  return logits;
}

std::vector<float> toyLogitsAfter(std::span<const int32_t> tokens) {
  uint64_t state = 0;
  for (int64_t position = 0; position < std::ssize(tokens); ++position)
    state = toyStateAfter(state, tokens[position], position);
  return toyLogits(state);
}

std::vector<float> logSoftmax(std::vector<float> scores) {
  double total = 0;
  for (const float score : scores)
    total += std::exp(score);
  for (float &score : scores)
    score -= static_cast<float>(std::log(total));
  return scores;
}

std::vector<Candidate> toySample(std::vector<float> logits, const SamplingSettings &settings,
                                 const std::set<int32_t> &seen) {
  if (settings.candidates > 0)
    logits = logSoftmax(std::move(logits));
  for (const int32_t token : seen)
    logits[token] *=
        logits[token] < 0 ? settings.repetitionPenalty : 1 / settings.repetitionPenalty;

  std::vector<Candidate> ranked(kToyVocabulary);
  const bool samples = settings.temperature > 0;
  for (int token = 0; token < kToyVocabulary; ++token) {
    const float score = samples ? logits[token] / settings.temperature : logits[token];
    ranked[token] = {token, score, score};
  }
  const auto byKey = [](const Candidate &left, const Candidate &right) {
    return left.key != right.key ? left.key > right.key : left.token < right.token;
  };
  std::sort(ranked.data(), ranked.data() + ranked.size(), byKey);
  if (!samples)
    return ranked;
  applyFilters(ranked, settings);
  for (Candidate &candidate : ranked)
    candidate.key += gumbelNoise(settings.stream, settings.draw, candidate.token);
  std::sort(ranked.data(), ranked.data() + ranked.size(), byKey);
  return ranked;
}

std::string ToyTokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids)
    text += textOf(id);
  return text;
}

std::unique_ptr<TextStream> ToyTokenizer::stream(std::span<const int32_t> /*context*/) const {
  return std::make_unique<ToyStream>();
}

} // namespace llmc::test
