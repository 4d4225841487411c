// Top-k, top-p and min-p.
//
// Every filter keeps the tokens above some score, so together they come to one floor. Temperature
// keeps the order of scores, so the floor is found among the undivided ones.
#pragma once

#include "kernels/abi/Step.h"
#include "kernels/cuda/Selection.cuh"

namespace llmc {

/// The best of a thread's tokens. A NaN among them makes its score +infinity.
struct Leader {
  int token = 0;
  float score = -infinity();

  LLMC_DEVICE static Leader of(ScoreRow row) {
    Leader leader;
    const bool broken = row.forEach<4>([&](int token, float score) {
      if (score > leader.score)
        leader = {token, score};
    });
    return broken ? Leader{0, infinity()} : leader;
  }
};

/// Top-p. Probabilities are in fixed point, with the likeliest at 2^31, so their sums are exact and
/// both ways find the same floor.
struct Nucleus {
  float best, temperature, share;

  /// Three passes over the kept tokens.
  LLMC_DEVICE float find(const KeptTokens &kept) const {
    return findCutOff(
        kept, fmaxf(kept.floor, lowest()), best, [&](float score) { return weigh(score); },
        [&](unsigned long long total) { return goalOf(total); });
  }

  /// One pass weighs the row and lists its likeliest tokens, which then are all that is kept. If
  /// the nucleus reaches beyond them, this returns false and changes nothing.
  LLMC_DEVICE bool findInShortlist(KeptTokens &kept, Leader leader, float &floor) const {
    // Every 8 threads have a token that reaches this, and some 700 tokens do in all.
    const float bar = fmaxf(-blockMax(-warpReduce<Max, 8>(leader.score)), lowest());
    // The leaders alone show when a row is too flat for the pass to be of use.
    const float surplus = static_cast<float>(weigh(leader.score)) * ((leader.score >= bar) - share);
    if (blockReduce<Sum, kSamplerThreads>(surplus) < 0)
      return false;

    KeptTokens likely = kept;
    likely.floor = lowest();
    unsigned long long total = 0;
    if (!likely.tryToShortlist(bar, [&](float score) { total += weigh(score); }))
      return false;
    const unsigned long long goal = goalOf(blockReduce<Sum, kSamplerThreads>(total));
    const float cutOff = findCutOff(
        likely, bar, best, [&](float score) { return weigh(score); },
        [&](unsigned long long) { return goal; });
    if (cutOff == bar)
      return false;
    kept = likely;
    floor = cutOff;
    return true;
  }

private:
  /// Below it, weights are 0.
  LLMC_DEVICE float lowest() const { return best - 23 * temperature; }
  LLMC_DEVICE unsigned weigh(float score) const {
    return __float2uint_rn(expf((score - best) * (1 / temperature)) * 0x1p31F);
  }
  LLMC_DEVICE unsigned long long goalOf(unsigned long long total) const {
    return max(__double2ull_ru(double{share} * static_cast<double>(total)), 1ULL);
  }
};

/// Raises the floor by top-k, top-p and min-p.
LLMC_DEVICE void applyFilters(KeptTokens &kept, const SamplingSettings &settings, Leader leader,
                              float best) {
  if (settings.topK > 0) {
    const int k = max(settings.topK, settings.minKept);
    if (k <= kSamplerThreads) {
      // The k-th of the leaders is at most the k-th of all, and seldom far below it.
      const auto leaders = [&](auto visit) { visit(leader.token, leader.score); };
      kept.tryToShortlist(findKthScore(leaders, -infinity(), best, k), [](float) {});
    }
    kept.floor = findKthScore(kept, kept.floor, best, k);
  }

  float floor = kept.floor;
  if (settings.topP < 1) {
    const Nucleus nucleus = {best, settings.temperature, settings.topP};
    // The list may be too short for minKept, and top-k has had its own.
    if (settings.topK > 0 || settings.minKept > 1 || !nucleus.findInShortlist(kept, leader, floor))
      floor = nucleus.find(kept);
  }
  if (settings.minP > 0)
    floor = fmaxf(floor, fminf(best + settings.temperature * logf(settings.minP), best));
  if (settings.minKept > 1 && floor > kept.floor)
    floor = fminf(floor, findKthScore(kept, kept.floor, best, settings.minKept));
  kept.floor = floor;
}

} // namespace llmc
