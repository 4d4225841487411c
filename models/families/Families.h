// The families, and what several of them share. Defaults are those of transformers' config classes.
#pragma once

#include "models/Rope.h"
#include "models/graph/GroupedRouter.h"

namespace llmc::models {

Decoder readGpt2(Config &config);
Decoder readLlama(Config &config);
Decoder readMistral(Config &config);
Decoder readMixtral(Config &config);
Decoder readQwen2(Config &config);
Decoder readQwen3(Config &config);
Decoder readQwen3Moe(Config &config);
Decoder readQwen3Next(Config &config);
Decoder readQwen35(Config &config);
Decoder readQwen35Moe(Config &config);
Decoder readDeepseekV3(Config &config);
Decoder readGptOss(Config &config);
Decoder readGemma(Config &config);
Decoder readGemma2(Config &config);
Decoder readGemma3(Config &config);
Decoder readGemma4(Config &config);
Decoder readGlm4Moe(Config &config);
Decoder readGranite(Config &config);
Decoder readGraniteHybrid(Config &config);
Decoder readLfm2(Config &config);
Decoder readMinistral3(Config &config);
Decoder readOlmo3(Config &config);
Decoder readPhi3(Config &config);
Decoder readSmolLm3(Config &config);

/// What a family takes an absent key to mean.
struct Defaults {
  int64_t vocabulary, hidden, mlpWidth, layers, heads;
  std::optional<int64_t> keyValueHeads; ///< None: as many as query heads.
  std::optional<int64_t> headSize;      ///< None: hidden / heads.
  int64_t maxPositions;
  std::string_view epsilonKey = "rms_norm_eps";
  double epsilon = 1e-6;
  std::optional<RopeRules> rope = RopeRules(); ///< None: the family gives each layer its own.
  bool tiedHead = false;
  std::string_view activationKey = "hidden_act";
  Activation activation = Activation::Silu;
};

/// RMS norms, RoPE, grouped-query attention and a gated MLP, under Llama's keys and weight names,
/// with no biases and no windows.
Decoder readLlamaLike(Config &config, const Defaults &defaults);

Activation readActivation(Config &config, std::string_view key, Activation fallback);

/// attention_bias: on the query, key, value and output projections.
void readAttentionBias(Config &config, Decoder &decoder, bool fallback = false);

void readMlpBias(Config &config, Decoder &decoder);

/// Gives `window` to the layers that layer_types says slide, or without it to those that `slides`.
void readWindows(Config &config, Decoder &decoder, std::optional<int64_t> window,
                 const std::function<bool(int64_t layer)> &slides);

/// After readWindows(), one RoPE for the layers that slide and another for the rest.
struct ThetaOfLayers {
  std::string_view key; ///< In older files.
  double fallback;
};
void readRopeByWindow(Config &config, Decoder &decoder, ThetaOfLayers full, ThetaOfLayers sliding);

/// The number of experts and num_experts_per_tok.
Experts readExperts(Config &config, int64_t defaultCount, int64_t defaultChosen);
/// The weight of the load-balancing loss, which transformers adds only with output_router_logits.
double readBalance(Config &config);

struct DeepseekDefaults {
  int64_t count, width, denseLayers;
  GroupedRouter router;
};
using AttentionBlock = std::function<Value(Builder &, const Attention &, const Value &input)>;
/// Routed and shared experts in all but the first layers, and `attention` in all.
void readDeepseekExperts(Config &config, Decoder &decoder, const DeepseekDefaults &defaults,
                         const AttentionBlock &attention);

/// The layers that decoder_sparse_step and mlp_only_layers give experts. An expert has `width`.
void readQwenExpertLayers(Config &config, Decoder &decoder, Experts experts, int64_t width);

/// sliding_window, if use_sliding_window is set.
std::optional<int64_t> readQwenWindow(Config &config);
/// That window on the layers from max_window_layers on.
void readQwenWindows(Config &config, Decoder &decoder);
void addQwenHeadNorms(Decoder &decoder);

/// The (1 + weight) norms and the scaled embedding.
void addGemmaScaling(Decoder &decoder);
/// A norm after each block too.
void addGemmaOutputNorms(Decoder &decoder);

} // namespace llmc::models
