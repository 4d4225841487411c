// OLMo 3: norms after its blocks in place of before them, and over all query or key heads together.
#include "models/families/Families.h"

namespace llmc::models {
namespace {

Value computeLayer(Builder &builder, const Layer &layer, const Value &state) {
  const Attention &attention = layer.attention;
  return addMlp(builder, layer, addAttention(builder, layer, state, [&](const Value &input) {
                  Heads joined = projectHeads(builder, attention, input);
                  joined.query = builder.norm("query_normed", "self_attn.q_norm", joined.query);
                  joined.key = builder.norm("key_normed", "self_attn.k_norm", joined.key);
                  return attend(builder, attention, prepareHeads(builder, attention, joined),
                                input.width());
                }));
}

} // namespace

Decoder readOlmo3(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 50304,
                                           .hidden = 4096,
                                           .mlpWidth = 11008,
                                           .layers = 32,
                                           .heads = 32,
                                           .maxPositions = 2048,
                                           .epsilon = 1e-5,
                                           .rope = std::nullopt});
  readAttentionBias(config, decoder);
  readWindows(config, decoder, config.optionalSize("sliding_window", 4096, kMaxPositions),
              [](int64_t layer) { return (layer + 1) % 4 != 0; });
  // transformers gives an older file's rope_theta to the full layers alone.
  readRopeByWindow(config, decoder, {"rope_theta", 5e5}, {"", 5e5});
  for (Layer &layer : decoder.layers) {
    layer.attentionNorm = layer.mlpNorm = "";
    layer.attentionOutputNorm = "post_attention_layernorm";
    layer.mlpOutputNorm = "post_feedforward_layernorm";
    layer.compute = computeLayer;
  }
  return decoder;
}

} // namespace llmc::models
