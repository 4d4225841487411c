// Greedy search, sampling and beams are one scan: for the highest keys among the tokens that the
// filters keep. A key is a score, plus Gumbel noise when sampling.
#include "kernels/cpu/Arguments.h"
#include "kernels/cpu/Kernels.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/Sampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Filters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

/// +infinity if any score is NaN.
float topOf(Scores scores) {
  Floats top = splat(-kInfinity);
  for (size_t at = 0; at < scores.size(); at += kLanes) {
    const Floats values = loadScores(scores, at);
    top = hn::Max(top, hn::IfThenElse(hn::IsNaN(values), splat(kInfinity), values));
  }
  return maxOf(top);
}

/// Turns scores into log-probabilities. It leaves a row alone whose top is not finite.
struct LogSoftmax {
  float top = 0, logTotal = 0;

  static LogSoftmax of(Scores scores) {
    const float top = topOf(scores);
    if (!std::isfinite(top))
      return {};
    const double total = weighAround(scores, -kInfinity, Likelihood{top, 1}).above;
    return {top, static_cast<float>(std::log(total))};
  }

  float operator()(float score) const { return (score - top) - logTotal; }
};

/// Applies `change` to the scores of the tokens in a bit set.
template <typename Change>
void changeScores(std::span<float> scores, const uint32_t *tokens, Change change) {
  for (size_t first = 0; first < scores.size(); first += 32)
    for (uint32_t bits = tokens[first / 32]; bits != 0; bits &= bits - 1)
      if (const size_t token = first + std::countr_zero(bits); token < scores.size())
        scores[token] = change(scores[token]);
}

/// The best candidates so far, as a heap with the worst on top. They arrive by ascending token.
class Leaders {
public:
  explicit Leaders(std::span<Candidate> places) : places_(places) {
    std::fill(places.begin(), places.end(), Candidate{-1, -kInfinity, -kInfinity});
  }

  /// The key that a candidate must exceed.
  float bar() const { return places_[0].key; }

  void offer(Candidate candidate) {
    if (!(candidate.key > bar()))
      return;
    std::pop_heap(places_.begin(), places_.end(), precedes);
    places_.back() = candidate;
    std::push_heap(places_.begin(), places_.end(), precedes);
  }

  void sort() { std::sort_heap(places_.begin(), places_.end(), precedes); }

private:
  static bool precedes(const Candidate &left, const Candidate &right) {
    return left.key != right.key ? left.key > right.key : left.token < right.token;
  }
  std::span<Candidate> places_;
};

template <typename Mask>
HWY_INLINE uint32_t lanesOf(Mask mask) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(kFloats, mask, bytes);
  return bytes[0] | static_cast<uint32_t>(bytes[1]) << 8;
}

void offerGreedily(Scores scores, float threshold, Leaders &leaders) {
  for (size_t at = 0; at < scores.size(); at += kLanes) {
    const auto hopeful = hn::Ge(loadScores(scores, at), splat(std::max(threshold, leaders.bar())));
    for (uint32_t lanes = lanesOf(hopeful); lanes != 0; lanes &= lanes - 1) {
      const int token = static_cast<int>(at) + std::countr_zero(lanes);
      leaders.offer({token, scores[token], scores[token]});
    }
  }
}

/// Scores count from `origin`. The noise's two logarithms are taken only for the few tokens whose
/// random bits are small enough to lift them over the bar.
void offerWithNoise(Scores scores, float threshold, float origin, const SamplingSettings &settings,
                    Leaders &leaders) {
  const unsigned long long key = noiseKey(settings.stream, settings.draw);
  for (size_t at = 0; at < scores.size(); at += kLanes) {
    const Floats values = loadScores(scores, at);
    const auto kept = hn::Ge(values, splat(threshold));
    if (hn::AllFalse(kFloats, kept))
      continue;
    uint32_t bits[kLanes];
    HWY_UNROLL(1) // Left whole, the loop becomes vector code.
    for (int lane = 0; lane < kLanes; ++lane)
      bits[lane] = noiseBits(key, static_cast<int>(at) + lane);
    const auto halved = hn::ShiftRight<1>(hn::LoadU(kBits, bits));
    const Floats uniform =
        hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(hn::FixedTag<int32_t, kLanes>(), halved)),
                splat(0x1p-31F));

    const Floats tempered = hn::Div(hn::Sub(values, splat(origin)), splat(settings.temperature));
    const float safeBar = leaders.bar() - 1e-3F * (1 + std::abs(leaders.bar()));
    const Floats shortfall = hn::Min(hn::Sub(tempered, splat(safeBar)), splat(0));
    const auto hopeful = hn::And(kept, hn::Le(uniform, expOfNonPositive(shortfall)));
    for (uint32_t lanes = lanesOf(hopeful); lanes != 0; lanes &= lanes - 1) {
      const int lane = std::countr_zero(lanes), token = static_cast<int>(at) + lane;
      const float score = (scores[token] - origin) / settings.temperature;
      leaders.offer({token, score, score + gumbelFromBits(bits[lane])});
    }
  }
}

} // namespace

void sampleRow(const SamplingArguments &sampling, int64_t row, float *spare) {
  const SamplingSettings &settings = sampling.settings[row];
  const std::span<float> scores(sampling.logits + row * sampling.vocabulary, sampling.vocabulary);
  const bool beam = settings.candidates > 0;
  const int64_t setWords = ceilDiv(sampling.vocabulary, 32);
  uint32_t *seen = nullptr;
  if (settings.batchSlot >= 0 && settings.repetitionPenalty != 1)
    seen = sampling.seenTokens + settings.batchSlot * setWords;

  const LogSoftmax logSoftmax =
      beam || settings.reportsLogprob ? LogSoftmax::of(scores) : LogSoftmax();
  Candidate *reported = sampling.candidates + row * kMaxCandidates;
  if (settings.alternatives > 0) {
    const std::span likeliest(reported + 1, std::min(settings.alternatives, kMaxCandidates - 1));
    Leaders leaders(likeliest);
    offerGreedily(scores, -FLT_MAX, leaders);
    leaders.sort();
    for (Candidate &candidate : likeliest)
      candidate.score = logSoftmax(candidate.score);
  }
  if (const int token = settings.forcedToken - 1; token >= 0) {
    sampling.picked[row] = std::isfinite(topOf(scores)) ? token : kNotFinite;
    *reported = {token, logSoftmax(scores[token]), 0};
    return;
  }
  if (beam)
    std::ranges::transform(scores, scores.begin(), logSoftmax);
  const auto *biases = reinterpret_cast<const TokenBias *>(sampling.seenTokens + settings.biases);
  for (const auto [token, bias] : std::span(biases, settings.biasCount))
    scores[token] += bias;
  if (seen)
    changeScores(scores, seen, [penalty = settings.repetitionPenalty](float score) {
      return score < 0 ? score * penalty : score / penalty;
    });
  if (settings.bans > 0) // A subtraction, so that a ban hides no NaN.
    changeScores(scores, sampling.seenTokens + settings.bans * setWords,
                 [](float score) { return score - kInfinity; });
  const float top = topOf(scores);

  Candidate winner{};
  Candidate *places = beam ? reported : &winner;
  Leaders leaders(
      {places, static_cast<size_t>(std::clamp(settings.candidates, 1, kMaxCandidates))});
  if (std::isfinite(top) && settings.temperature > 0)
    offerWithNoise(scores, filterThreshold(scores, top, settings, spare), beam ? 0 : top, settings,
                   leaders);
  else if (std::isfinite(top))
    offerGreedily(scores, beam ? -FLT_MAX : top, leaders);
  leaders.sort();

  const int token = std::max(places[0].token, 0);
  sampling.picked[row] = places[0].token < 0 ? kNotFinite : token;
  if (!beam && settings.reportsLogprob) {
    float logit = scores[token];
    if (seen && (seen[token / 32] >> (token % 32) & 1))
      logit = logit < 0 ? logit / settings.repetitionPenalty : logit * settings.repetitionPenalty;
    *reported = {token, logSoftmax(logit), 0};
  }
  if (!beam && settings.batchSlot >= 0)
    sampling.lastTokens[settings.batchSlot] = token;
  if (!beam && seen)
    seen[token / 32] |= 1U << (token % 32);
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(sampleRow);

void runSampling(const uint64_t *arguments, Workers &workers) {
  const auto sampling = readArguments<SamplingArguments>(arguments);
  const int64_t taskCount = std::min(sampling.rows, kMaxSampledAtOnce);
  workers.share(taskCount, [&](Tasks &tasks) {
    float *spare = nullptr; // Each thread keeps to the row of its first task.
    while (const auto task = tasks.next()) {
      if (!spare)
        spare = sampling.spare + *task * sampling.vocabulary;
      for (int64_t row = *task; row < sampling.rows; row += taskCount)
        HWY_DYNAMIC_DISPATCH(sampleRow)(sampling, row, spare);
    }
  });
}

} // namespace llmc::cpu
#endif
