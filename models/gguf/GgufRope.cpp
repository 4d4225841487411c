#include "models/gguf/Translation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace llmc::models::gguf {
namespace {

/// Llama 3's scaling is stored as the factor by which it slows each pair.
void readPairFactors(const Translation &t, const std::vector<float> &factors, Json &rope) {
  constexpr double kContext = 8192, kLow = 1, kHigh = 4; // As in every published model.
  const double theta = rope["rope_theta"], most = factors.back();
  bool isLlama3 = std::ssize(factors) * 2 == t.rotated;
  for (size_t pair = 0; pair < factors.size(); ++pair) {
    const double wavelength =
        2 * std::numbers::pi * std::pow(theta, double(pair) / double(factors.size()));
    const double kept = std::clamp((kContext / wavelength - kLow) / (kHigh - kLow), 0.0, 1.0);
    isLlama3 &= std::abs(factors[pair] * ((1 - kept) / most + kept) - 1) < 1e-5;
  }
  // Gemma 4's converter stops the last pairs with a huge factor.
  const auto stopped = std::ranges::find_if(factors, [](float factor) { return factor != 1; });
  if (most > 1e29 && std::all_of(stopped, factors.end(), [](float each) { return each > 1e29; }))
    rope.update(
        {{"rope_type", "proportional"},
         {"partial_rotary_factor", shareOf(stopped - factors.begin(), std::ssize(factors))}});
  else if (isLlama3)
    rope.update({{"rope_type", "llama3"},
                 {"factor", most},
                 {"low_freq_factor", kLow},
                 {"high_freq_factor", kHigh},
                 {"original_max_position_embeddings", int64_t(kContext)}});
  else
    rope.update({{"rope_type", "longrope"},
                 {"short_factor", factors},
                 {"long_factor", factors},
                 {"attention_factor", 1},
                 {"original_max_position_embeddings", t.out["max_position_embeddings"]}});
}

} // namespace

double shareOf(int64_t part, int64_t whole) {
  const double share = double(part) / double(whole);
  return int64_t(share * double(whole)) == part ? share : std::nextafter(share, 1.0);
}

Json readRope(const Translation &t) {
  constexpr char kKind[] = "rope.scaling.type", kFactor[] = "rope.scaling.factor";
  Config &in = t.in;
  const auto &factors = t.contents.ropeFactors;
  Json rope = {{"rope_type", "default"}, {"rope_theta", in.positive("rope.freq_base", 1e4)}};
  const std::string_view factorKey = in.has(kFactor) ? kFactor : "rope.scale_linear";
  const std::string kind = in.optionalText(kKind).value_or(in.isSet(factorKey) ? "linear" : "none");
  const int64_t context = in.size("rope.scaling.original_context_length",
                                  t.out["max_position_embeddings"], kMaxPositions);
  if (factors.contains("rope_factors_long.weight") &&
      factors.contains("rope_factors_short.weight")) {
    rope.update({{"rope_type", "longrope"},
                 {"long_factor", factors.at("rope_factors_long.weight")},
                 {"short_factor", factors.at("rope_factors_short.weight")},
                 {"attention_factor", in.positive("rope.scaling.attn_factor", 1)},
                 {"original_max_position_embeddings", context}});
  } else if (kind == "none" && factors.contains("rope_freqs.weight")) {
    readPairFactors(t, factors.at("rope_freqs.weight"), rope);
  } else if (!factors.empty() || (kind != "none" && kind != "linear" && kind != "yarn")) {
    in.refuse(kKind, "the kinds are none, linear and yarn, or tensors of factors alone");
  } else if (kind != "none") {
    rope.update({{"rope_type", kind}, {"factor", in.positive(factorKey, 1)}});
  }
  if (rope["rope_type"] == "yarn") {
    rope["original_max_position_embeddings"] = context;
    // The converter also puts a config's "attn_factor" here, which shrinks, and which neither
    // transformers nor llama.cpp heeds.
    if (in.positive("rope.scaling.yarn_attn_factor", 1) >= 1)
      t.copyPositive("rope.scaling.yarn_attn_factor", rope, "attention_factor");
    t.copyPositive("rope.scaling.yarn_beta_fast", rope, "beta_fast");
    t.copyPositive("rope.scaling.yarn_beta_slow", rope, "beta_slow");
    if (in.has("rope.scaling.yarn_truncate"))
      rope["truncate"] = in.flag("rope.scaling.yarn_truncate", true);
  }
  return rope;
}

} // namespace llmc::models::gguf
