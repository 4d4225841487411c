// Granite: Llama with a factor on its embedding, its scores, each block's output and its logits.
#include "models/families/Families.h"

#include <algorithm>

namespace llmc::models {
namespace {

Decoder readScaledLlama(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 32000,
                                           .hidden = 4096,
                                           .mlpWidth = 11008,
                                           .layers = 32,
                                           .heads = 32,
                                           .maxPositions = 2048});
  readAttentionBias(config, decoder);
  decoder.embeddingScale = config.positive("embedding_multiplier", 1);
  decoder.logitScale = 1 / config.positive("logits_scaling", 1);
  const double scale = config.positive("attention_multiplier", 1);
  const double share = config.positive("residual_multiplier", 1);
  for (Layer &layer : decoder.layers) {
    layer.attention.scale = scale;
    layer.compute = [share](Builder &builder, const Layer &own, const Value &state) {
      const Value attended = addAttention(builder, own, state, [&](const Value &input) {
        return builder.scale("attention_share", selfAttention(builder, own.attention, input),
                             share);
      });
      return addMlp(builder, own, attended, [&](const Value &input) {
        return builder.scale("mlp_share", denseMlp(builder, own.mlp, input), share);
      });
    };
  }
  return decoder;
}

} // namespace

Decoder readGranite(Config &config) {
  Decoder decoder = readScaledLlama(config);
  readMlpBias(config, decoder);
  return decoder;
}

/// Only those of this type that have neither Mamba layers nor experts.
Decoder readGraniteHybrid(Config &config) {
  Decoder decoder = readScaledLlama(config);
  const std::string_view typesKey = config.spelling("layer_types", "layers_block_type");
  const auto types = config.optionalTexts(typesKey).value_or(std::vector<std::string>());
  if (types.size() != decoder.layers.size() || !std::ranges::all_of(types, [](const auto &type) {
        return type == "attention" || type == "full_attention";
      }))
    config.refuse(typesKey, "each layer must be attention, as Mamba layers are not supported");
  if (config.index("num_local_experts", 8, kMaxExperts) > 0)
    config.refuse("num_local_experts", "it must be 0, as this family's experts are not supported");
  for (const std::string &key : config.unreadKeys())
    if (key.starts_with("mamba_") || key.starts_with("time_step_"))
      config.ignore(key);
  for (const char *key : {"num_experts_per_tok", "init_method", "normalization_function"})
    config.ignore(key);

  const bool rotates = config.optionalText("position_embedding_type") == "rope";
  const int64_t width = config.size("shared_intermediate_size", 1024, kMaxMlpWidth);
  const Projection input{"shared_mlp.input_linear"};
  for (Layer &layer : decoder.layers) {
    layer.mlp = {width, layer.mlp.activation, input, input, {"shared_mlp.output_linear"}};
    if (!rotates)
      layer.attention.rope.reset();
  }
  return decoder;
}

} // namespace llmc::models
