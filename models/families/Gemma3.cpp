// Gemma 3: Gemma 2 with norms on query and key heads, and another RoPE in the layers that slide.
#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {

Decoder readGemma3(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 262208,
                                           .hidden = 2304,
                                           .mlpWidth = 9216,
                                           .layers = 26,
                                           .heads = 8,
                                           .keyValueHeads = 4,
                                           .headSize = 256,
                                           .maxPositions = 131072,
                                           .rope = std::nullopt,
                                           .tiedHead = true,
                                           .activationKey = "hidden_activation",
                                           .activation = Activation::GeluTanh});
  readAttentionBias(config, decoder);
  addGemmaScaling(decoder);
  addGemmaOutputNorms(decoder);
  addQwenHeadNorms(decoder);
  const int64_t period = config.size("sliding_window_pattern", 6, kMaxLayers);
  readWindows(config, decoder, config.optionalSize("sliding_window", 4096, kMaxPositions),
              [&](int64_t layer) { return (layer + 1) % period != 0; });
  readRopeByWindow(config, decoder, {"rope_theta", 1e6}, {"rope_local_base_freq", 1e4});
  config.ignore("_sliding_window_pattern");

  decoder.logitSoftCap = config.optionalPositive("final_logit_softcapping");
  const double scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  for (Layer &layer : decoder.layers)
    layer.attention.scale = scale;
  return decoder;
}

} // namespace llmc::models
