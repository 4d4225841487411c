// LFM2: most layers have a short gated convolution in place of attention.
#include "models/families/Families.h"

#include <algorithm>

namespace llmc::models {
namespace {

int64_t readMlpWidth(Config &config, int64_t stated) {
  int64_t width = config.size("block_ff_dim", stated, kMaxMlpWidth);
  const int64_t multiple = config.size("block_multiple_of", 256, kMaxMlpWidth);
  const std::optional<double> factor = config.optionalPositive("block_ffn_dim_multiplier", 1.0);
  if (!config.flag("block_auto_adjust_ff_dim", true))
    return width;
  width = 2 * width / 3;
  if (factor)
    width = roundUp(static_cast<int64_t>(std::min<double>(*factor * width, kMaxMlpWidth + 1)),
                    multiple);
  if (width < 1 || width > kMaxMlpWidth)
    config.refuse("block_auto_adjust_ff_dim",
                  fmt::format("the MLP's width must then still be from 1 to {}", kMaxMlpWidth));
  return std::clamp<int64_t>(width, 1, kMaxMlpWidth);
}

/// For each layer, whether it has attention.
std::vector<bool> readLayerKinds(Config &config, size_t count) {
  constexpr std::string_view kTypes = "layer_types", kIndices = "full_attn_idxs";
  const bool listsAttention = config.isGiven(kIndices);
  std::vector<bool> attends(count, !listsAttention);
  for (const size_t index : config.indices(kIndices, kMaxLayers))
    if (index < count)
      attends[index] = true;
  const auto types = config.optionalTexts(kTypes);
  if (types && types->size() != count)
    config.refuse(kTypes, fmt::format("it has {} entries for {} layers", types->size(), count));
  for (size_t index = 0; types && index < std::min(count, types->size()); ++index) {
    attends[index] = (*types)[index] == "full_attention";
    if (!attends[index] && (*types)[index] != "conv")
      config.refuse(kTypes, fmt::format("entry {} is neither full_attention nor conv", index));
  }
  return attends;
}

/// out_proj(C * conv(B * x)), where in_proj gives B, C and x side by side.
Value convolve(Builder &builder, const Value &input, int64_t taps, bool bias) {
  const int64_t width = input.width();
  const Value all = builder.project("in", {"conv.in_proj", bias}, input, 3 * width);
  const Value inputGate = builder.slice("input_gate", all, 0, width);
  const Value outputGate = builder.slice("output_gate", all, width, 2 * width);
  const Value gated =
      builder.multiply("gated_in", inputGate, builder.slice("signal", all, 2 * width, 3 * width));
  const Value filter = builder.weight("filter", "conv.conv", {width, taps}, {{"depthwise", true}});
  Value mixed = builder.apply("transformer.causal_conv", "convolved", {gated, filter});
  if (bias)
    mixed = builder.apply("transformer.bias", "convolved_biased",
                          {mixed, builder.tensor("filter_bias", "conv.conv.bias", {width})});
  return builder.project("output", {"conv.out_proj", bias},
                         builder.multiply("gated_out", outputGate, mixed), width);
}

} // namespace

Decoder readLfm2(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 65536,
                                           .hidden = 2560,
                                           .mlpWidth = 12288,
                                           .layers = 32,
                                           .heads = 32,
                                           .keyValueHeads = 8,
                                           .maxPositions = 128000,
                                           .epsilonKey = "norm_eps",
                                           .epsilon = 1e-5,
                                           .rope = RopeRules{1e6},
                                           .tiedHead = true,
                                           .activationKey = {}});
  decoder.regularizers = {};
  decoder.finalNorm = "model.embedding_norm";
  decoder.tiedHead = config.flag("tie_embedding", decoder.tiedHead);
  // Published configs have these too, and transformers reads none of them.
  for (const char *key :
       {"block_dim", "block_mlp_init_scale", "block_norm_eps", "block_out_init_scale",
        "block_use_swiglu", "block_use_xavier_init", "conv_dim", "conv_dim_out",
        "conv_use_xavier_init", "num_heads", "use_pos_enc"})
    config.ignore(key);

  const bool bias = config.flag("conv_bias", false);
  const int64_t taps = config.size("conv_L_cache", 3, kMaxTaps);
  const auto computeWithConvolution = [=](Builder &builder, const Layer &layer,
                                          const Value &state) {
    builder.enter("convolution");
    const Value input = builder.norm("convolution_in", layer.attentionNorm, state);
    return addMlp(builder, layer,
                  builder.add("convolved", state, convolve(builder, input, taps, bias)));
  };
  const Mlp mlp{.width = readMlpWidth(config, decoder.layers[0].mlp.width),
                .gate = Projection{"feed_forward.w1"},
                .up = {"feed_forward.w3"},
                .down = {"feed_forward.w2"}};
  const std::vector<bool> attends = readLayerKinds(config, decoder.layers.size());
  for (size_t index = 0; index < attends.size(); ++index) {
    Layer &layer = decoder.layers[index];
    layer.attentionNorm = "operator_norm";
    layer.mlpNorm = "ffn_norm";
    layer.attention.output = {"self_attn.out_proj"};
    layer.attention.queryNorm = "self_attn.q_layernorm";
    layer.attention.keyNorm = "self_attn.k_layernorm";
    layer.mlp = mlp;
    if (!attends[index]) {
      layer.compute = computeWithConvolution;
      layer.name = "conv_block";
    }
  }
  return decoder;
}

} // namespace llmc::models
