#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {

Decoder readGpt2(Config &config) {
  const int64_t hidden = config.size(config.spelling("n_embd", "hidden_size"), 768, kMaxHidden);
  const std::string_view headsKey = config.spelling("n_head", "num_attention_heads");
  const int64_t heads = config.size(headsKey, 12, kMaxHeads);
  const int64_t headSize = ceilDiv(hidden, heads);
  if (hidden % heads || headSize > kMaxHeadSize)
    config.refuse(headsKey, fmt::format("it must divide n_embd {} into heads of at most {}", hidden,
                                        kMaxHeadSize));

  Decoder decoder{
      .vocabulary = config.size("vocab_size", 50257, kMaxVocabulary),
      .hidden = hidden,
      .maxPositions = config.size(config.spelling("n_positions", "max_position_embeddings"), 1024,
                                  kMaxPositions),
      .norm = {Norm::Kind::Layer, config.positive("layer_norm_epsilon", 1e-5)},
      .embedding = "transformer.wte",
      .positionEmbedding = "transformer.wpe",
      .layerList = "transformer.h",
      .finalNorm = "transformer.ln_f",
      .head = "lm_head",
      .tiedHead = config.flag("tie_word_embeddings", true),
      .regularizers = {.attention = config.rate("attn_pdrop", 0.1),
                       .residual = config.rate("resid_pdrop", 0.1),
                       .embedding = config.rate("embd_pdrop", 0.1)},
      .inputMajorMatrices = true,
      .optionalPrefix = "transformer.",
      .ignoredSuffixes = {"attn.bias", "attn.masked_bias"},
  };
  const Layer layer{
      .attentionNorm = "ln_1",
      .mlpNorm = "ln_2",
      .attention = {.heads = heads,
                    .keyValueHeads = heads,
                    .headSize = headSize,
                    .inputs = {{"attn.c_attn", true}},
                    .output = {"attn.c_proj", true},
                    .scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(headSize) : 1},
      .mlp = {.width = config.optionalSize("n_inner", {}, kMaxMlpWidth).value_or(4 * hidden),
              .activation = readActivation(config, "activation_function", Activation::GeluTanh),
              .up = {"mlp.c_fc", true},
              .down = {"mlp.c_proj", true}},
  };
  decoder.layers.assign(
      config.size(config.spelling("n_layer", "num_hidden_layers"), 12, kMaxLayers), layer);
  if (config.flag("scale_attn_by_inverse_layer_idx", false))
    for (size_t index = 0; index < decoder.layers.size(); ++index)
      decoder.layers[index].attention.scale /= double(index + 1);

  config.ignore("reorder_and_upcast_attn"); // Scores are always f32.
  config.ignore("n_ctx");
  return decoder;
}

} // namespace llmc::models
