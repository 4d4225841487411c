// The noise of sampling and of attention's dropout. It is a pure function of its arguments, so that
// a draw depends on neither its neighbours nor the target. NVRTC reads this too, so it includes
// nothing.
#pragma once

#ifdef __CUDACC_RTC__
#define LLMC_NOISE_FUNCTION __device__ __forceinline__
#define LLMC_NOISE_MATH(name) name
#else
#define LLMC_NOISE_FUNCTION inline
#define LLMC_NOISE_MATH(name) __builtin_##name
#endif

namespace llmc {

/// SplitMix64's finaliser.
LLMC_NOISE_FUNCTION unsigned long long scramble64(unsigned long long bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// MurmurHash3's finaliser.
LLMC_NOISE_FUNCTION unsigned scramble32(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
  return bits ^ (bits >> 16);
}

/// What all tokens of one draw share.
LLMC_NOISE_FUNCTION unsigned long long noiseKey(unsigned long long stream, int draw) {
  const unsigned long long goldenRatio = 0x9e3779b97f4a7c15ULL;
  return scramble64(scramble64(stream + goldenRatio) + goldenRatio * static_cast<unsigned>(draw));
}

/// Uniform bits. The work for each token is 32 bits wide, which suits SIMD lanes and GPUs.
LLMC_NOISE_FUNCTION unsigned noiseBits(unsigned long long key, int token) {
  const unsigned once = scramble32(static_cast<unsigned>(token) + static_cast<unsigned>(key));
  return scramble32(once ^ static_cast<unsigned>(key >> 32));
}

/// Falls as `bits` rises, from 22.9 to -2.9, and is at most -log((bits + 0.5) / 2^32).
/// The winning tail comes from small values, where a float is finest.
LLMC_NOISE_FUNCTION float gumbelFromBits(unsigned bits) {
  const unsigned lastBelowOne = 0xffffff00U; // Anything higher would round to 2^32.
  const float uniform =
      (static_cast<float>(bits < lastBelowOne ? bits : lastBelowOne) + 0.5F) * 0x1p-32F;
  return -LLMC_NOISE_MATH(logf)(-LLMC_NOISE_MATH(log1pf)(-uniform));
}

/// Standard Gumbel noise, always finite. The token with the highest score + noise is a draw from
/// softmax(scores).
LLMC_NOISE_FUNCTION float gumbelNoise(unsigned long long stream, int draw, int token) {
  return gumbelFromBits(noiseBits(noiseKey(stream, draw), token));
}

/// What one query's draws share, from a seed that `transformer.noise` gave. Only 0 gives 0.
LLMC_NOISE_FUNCTION unsigned dropoutStream(float seed) {
  return scramble32(static_cast<unsigned>(seed));
}

/// What dropout multiplies the query's weight for the key at `position` by. Stream 0 keeps all.
LLMC_NOISE_FUNCTION float dropoutFactor(unsigned stream, int position, float rate) {
  const unsigned goldenRatio = 0x9e3779b9U;
  const unsigned bits = scramble32(stream + goldenRatio * static_cast<unsigned>(position));
  const bool isKept = static_cast<int>(bits >> 8) >= static_cast<int>(rate * 0x1p24F);
  const float scale = 1 / (rate < 1 ? 1 - rate : 1);
  const float factor = isKept ? scale : 0;
  return stream == 0 ? 1 : factor;
}

} // namespace llmc

#undef LLMC_NOISE_FUNCTION
#undef LLMC_NOISE_MATH
