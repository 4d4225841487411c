// What the host and the kernels exchange in one step. NVRTC reads this too, so it includes nothing.
#pragma once

namespace llmc {

/// Positions in one page of the KV cache, which is [pages, kvHeads, kPageSize, headDim].
/// Page 0 belongs to no sequence: padding tokens write there.
inline constexpr int kPageSize = 16;

/// The most continuations that the sampler reports for one beam.
inline constexpr int kMaxCandidates = 256;

/// Picked in place of a token if a logit is NaN or +infinity, or if all are -infinity.
inline constexpr int kNotFinite = -1;

/// How one token is picked. New fields go at the end, since older CUDA artifacts read the first.
/// Filters apply in transformers' order: biases, repetition
/// penalty, bans, temperature, top-k, top-p, min-p.
struct SamplingSettings {
  unsigned long long stream; ///< Names the random stream.
  int draw;                  ///< Place in that stream.
  int batchSlot;             ///< Row of LastTokens and SeenTokens; -1 writes neither.
  float temperature;         ///< 0 is greedy: the lowest id among the best, and no filter follows.
  int topK;                  ///< 0 is off. Ties with the k-th score stay.
  float topP;                ///< 1 is off.
  float minP;                ///< 0 is off.
  float repetitionPenalty;   ///< 1 is off, and SeenTokens is then neither read nor written.
  /// 0 picks one token. More is for beams: scores are log-softmaxed before the filters, and this
  /// many Candidates are written in place of a token.
  int candidates;
  int minKept; ///< Top-k, top-p and min-p keep at least this many tokens.
  int bans;    ///< The row of SeenTokens that holds the tokens that it may not pick; 0 is none.
  /// If not 0, the picked token also becomes the first Candidate. Its score is its log-probability
  /// under the logits as the model gave them.
  int reportsLogprob;
  int alternatives; ///< So many more Candidates then follow it: the likeliest, by those logits.
  /// If not 0, nothing is drawn or kept, and the pick is the token with this number less 1.
  int forcedToken;
  int biases, biasCount; ///< The word of SeenTokens at which that many TokenBias entries start.
};

/// Added to a token's logit, which a reported log-probability then includes. No token has two.
struct TokenBias {
  int token;
  float bias;
};

/// The most that a request may give. Its penalties add one for each token of the answer.
inline constexpr int kMaxLogitBiases = 1024;

/// One continuation of a beam. A row of them is sorted by descending key, then by token.
struct Candidate {
  int token;   ///< -1 once the filters have left no more. In first place it is kNotFinite.
  float score; ///< The log-probability after the filters.
  float key;   ///< The score, plus Gumbel noise when sampling: the top keys are a draw without
               ///< replacement.
};

} // namespace llmc
