// Picks a sequence's next token, or its beam candidates.
#pragma once

#include "kernels/abi/Random.h"
#include "kernels/abi/Step.h"
#include "kernels/cuda/Filters.cuh"

namespace llmc {

struct SamplingArguments {
  float *logits;
  const SamplingSettings *settings;
  unsigned *seenTokens;
  int *lastTokens, *picked;
  Candidate *candidates;
  long long vocabulary;
};

/// Turns scores into log-probabilities. It leaves a row with a NaN alone.
struct LogSoftmax {
  float best = 0, logTotal = 0;

  LLMC_DEVICE static LogSoftmax of(ScoreRow row) {
    const float best = blockMax(Leader::of(row).score);
    if (best == infinity())
      return {};
    float total = 0;
    // In an order that does not depend on where the row starts, since the sum rounds.
#pragma unroll 8
    for (int token = threadIndex(); token < row.size; token += kSamplerThreads)
      if (const float score = row.scores[token]; score > -infinity())
        total += expf(score - best);
    return {best, logf(blockReduce<Sum, kSamplerThreads>(total))};
  }

  LLMC_DEVICE float operator()(float score) const { return score - best - logTotal; }
};

/// Applies `change` to the scores of the tokens in a bit set.
template <typename Change>
LLMC_DEVICE void changeScores(ScoreRow row, const unsigned *tokens, Change change) {
  for (int word = threadIndex(); word < ceilDiv(row.size, 32); word += kSamplerThreads)
    for (unsigned bits = tokens[word]; bits != 0; bits &= bits - 1)
      if (const int token = word * 32 + __ffs(bits) - 1; token < row.size)
        row.scores[token] = change(row.scores[token]);
  __syncthreads();
}

/// The Gumbel-max trick: the kept token with the highest key, its score plus noise.
LLMC_DEVICE int drawToken(const KeptTokens &kept, const SamplingSettings &settings, Leader leader,
                          float best) {
  const unsigned long long noise = noiseKey(settings.stream, settings.draw);
  // Counted from the best, so that a low temperature does not round the noise away.
  const auto tempered = [&](float score) { return (score - best) / settings.temperature; };
  const auto rankWithNoise = [&](int token, float score) {
    return rankOf(token, tempered(score) + gumbelFromBits(noiseBits(noise, token)));
  };
  // The noise's logarithms are dear. The best of the leaders sets a bar that few tokens can reach.
  const bool leaderKept = leader.score >= kept.floor && leader.score > -infinity();
  Rank winner = blockMax(leaderKept ? rankWithNoise(leader.token, leader.score) : Rank{0});
  const float bar = keyOf(winner);
  kept([&](int token, float score) {
    const float mostNoise = 0.7F * static_cast<float>(__clz(noiseBits(noise, token)) + 1);
    if (tempered(score) + mostNoise >= bar)
      winner = max(winner, rankWithNoise(token, score));
  });
  winner = blockMax(winner);
  return winner == 0 ? 0 : tokenOf(winner);
}

/// Each thread offers its best token. When one is taken, the block finds that thread's next best.
LLMC_DEVICE void writeCandidates(ScoreRow row, float floor, const SamplingSettings &settings,
                                 Candidate *candidates) {
  const bool sampling = settings.temperature > 0;
  const unsigned long long noise = noiseKey(settings.stream, settings.draw);
  const auto tempered = [&](float score) {
    return sampling ? score / settings.temperature : score;
  };
  // The best of the tokens first, first + stride and so on, that rank below `taken`.
  const auto bestBelow = [&](Rank taken, int first, int stride) {
    Rank best = 0;
#pragma unroll 4
    for (int token = first; token < row.size; token += stride) {
      const float score = row.scores[token];
      if (!(score >= floor && score > -infinity()))
        continue;
      const Rank rank =
          rankOf(token, tempered(score) + (sampling ? gumbelFromBits(noiseBits(noise, token)) : 0));
      if (rank < taken)
        best = max(best, rank);
    }
    return best;
  };

  Rank offer = bestBelow(~Rank{0}, threadIndex(), kSamplerThreads);
#pragma unroll 1
  for (int place = 0; place < min(settings.candidates, kMaxCandidates); ++place) {
    const Rank taken = blockMax(offer);
    const int token = tokenOf(taken);
    if (threadIndex() == 0)
      candidates[place] = taken == 0 ? Candidate{-1, -infinity(), -infinity()}
                                     : Candidate{token, tempered(row.scores[token]), keyOf(taken)};
    if (taken == 0)
      continue;
    const int owner = token % kSamplerThreads;
    const Rank next = blockMax(bestBelow(taken, owner + threadIndex() * kSamplerThreads,
                                         kSamplerThreads * kSamplerThreads));
    if (threadIndex() == owner)
      offer = next;
  }
}

/// The likeliest tokens of a row that is still as the model gave it.
LLMC_DEVICE void writeAlternatives(ScoreRow row, LogSoftmax logSoftmax, int count,
                                   Candidate *alternatives) {
  SamplingSettings greedy = {};
  greedy.candidates = min(count, kMaxCandidates - 1);
  writeCandidates(row, -infinity(), greedy, alternatives);
  for (int place = 0; threadIndex() == 0 && place < greedy.candidates; ++place)
    alternatives[place].score = logSoftmax(alternatives[place].score);
}

/// Grid: rows.
LLMC_DEVICE void sampleTokens(const SamplingArguments &arguments) {
  followEarlierKernels();
  const int vocabulary = static_cast<int>(arguments.vocabulary);
  const ScoreRow row = {arguments.logits + size_t{blockIdx.x} * vocabulary, vocabulary};
  const SamplingSettings settings = arguments.settings[blockIdx.x];
  const bool forBeams = settings.candidates > 0, sampling = settings.temperature > 0;
  const bool penalized = settings.repetitionPenalty != 1 && settings.batchSlot >= 0;
  const size_t setWords = ceilDiv(vocabulary, 32);
  unsigned *seen = arguments.seenTokens + max(settings.batchSlot, 0) * setWords;
  Candidate *candidates = arguments.candidates + size_t{blockIdx.x} * kMaxCandidates;

  // It waits for the pick in shared memory, as the filters need all of the registers.
  __shared__ float logTotals[2];
  if (forBeams || settings.reportsLogprob) {
    const LogSoftmax logSoftmax = LogSoftmax::of(row);
    if (forBeams) {
      row.forEach([&](int token, float score) { row.scores[token] = logSoftmax(score); });
      __syncthreads();
    }
    if (settings.alternatives > 0)
      writeAlternatives(row, logSoftmax, settings.alternatives, candidates + 1);
    if (threadIndex() == 0) {
      logTotals[0] = logSoftmax.best;
      logTotals[1] = logSoftmax.logTotal;
    }
    __syncthreads();
  }
  if (const int token = settings.forcedToken - 1; token >= 0) {
    const bool isFinite = fabsf(blockMax(Leader::of(row).score)) != infinity();
    if (threadIndex() == 0) {
      arguments.picked[blockIdx.x] = isFinite ? token : kNotFinite;
      candidates[0] = {token, LogSoftmax{logTotals[0], logTotals[1]}(row.scores[token]), 0};
    }
    return;
  }
  if (settings.biasCount > 0) {
    const auto *biases = reinterpret_cast<TokenBias *>(arguments.seenTokens + settings.biases);
    for (int index = threadIndex(); index < settings.biasCount; index += kSamplerThreads)
      row.scores[biases[index].token] += biases[index].bias;
    __syncthreads();
  }
  if (penalized)
    changeScores(row, seen, [penalty = settings.repetitionPenalty](float score) {
      return score < 0 ? score * penalty : score / penalty;
    });
  if (settings.bans > 0) // A subtraction, so that a ban hides no NaN.
    changeScores(row, arguments.seenTokens + settings.bans * setWords,
                 [](float score) { return score - infinity(); });
  const Leader leader = Leader::of(row);
  const Rank best = blockMax(rankOf(leader.token, leader.score));
  if (fabsf(keyOf(best)) == infinity()) {
    if (threadIndex() != 0)
      return;
    arguments.picked[blockIdx.x] = kNotFinite;
    if (forBeams)
      candidates[0] = {kNotFinite, -infinity(), -infinity()};
    else if (settings.batchSlot >= 0)
      arguments.lastTokens[settings.batchSlot] = 0;
    return;
  }
  KeptTokens kept(row);
  if (sampling)
    applyFilters(kept, settings, leader, keyOf(best));
  if (forBeams) {
    writeCandidates(row, kept.floor, settings, candidates);
    if (threadIndex() == 0)
      arguments.picked[blockIdx.x] = max(candidates[0].token, 0);
    return;
  }

  const int token = sampling ? drawToken(kept, settings, leader, keyOf(best)) : tokenOf(best);
  if (threadIndex() != 0)
    return;
  arguments.picked[blockIdx.x] = token;
  if (settings.reportsLogprob) {
    float logit = row.scores[token];
    if (penalized && (seen[token / 32] >> token % 32 & 1))
      logit = logit < 0 ? logit / settings.repetitionPenalty : logit * settings.repetitionPenalty;
    candidates[0] = {token, LogSoftmax{logTotals[0], logTotals[1]}(logit), 0};
  }
  if (settings.batchSlot >= 0)
    arguments.lastTokens[settings.batchSlot] = token;
  if (penalized)
    seen[token / 32] |= 1U << token % 32;
}

} // namespace llmc
