#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {

void addGemmaOutputNorms(Decoder &decoder) {
  for (Layer &layer : decoder.layers) {
    layer.attentionOutputNorm = "post_attention_layernorm";
    layer.mlpNorm = "pre_feedforward_layernorm";
    layer.mlpOutputNorm = "post_feedforward_layernorm";
  }
}

Decoder readGemma2(Config &config) {
  config.ignore("hidden_act");
  Decoder decoder = readLlamaLike(config, {.vocabulary = 256000,
                                           .hidden = 2304,
                                           .mlpWidth = 9216,
                                           .layers = 26,
                                           .heads = 8,
                                           .keyValueHeads = 4,
                                           .headSize = 256,
                                           .maxPositions = 8192,
                                           .tiedHead = true,
                                           .activationKey = "hidden_activation",
                                           .activation = Activation::GeluTanh});
  readAttentionBias(config, decoder);
  addGemmaScaling(decoder);
  addGemmaOutputNorms(decoder);
  readWindows(config, decoder, config.optionalSize("sliding_window", 4096, kMaxPositions),
              [](int64_t layer) { return layer % 2 == 0; });
  config.ignore("sliding_window_size");

  decoder.logitSoftCap = config.optionalPositive("final_logit_softcapping", 30);
  const std::optional<double> softCap = config.optionalPositive("attn_logit_softcapping", 50);
  const double scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  for (Layer &layer : decoder.layers) {
    layer.attention.softCap = softCap;
    layer.attention.scale = scale;
  }
  return decoder;
}

} // namespace llmc::models
