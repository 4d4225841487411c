// GLM-4.5 and its successors: RoPE on half of each head, and experts under DeepSeek's router.
#include "models/families/Families.h"

namespace llmc::models {

Decoder readGlm4Moe(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 151552,
                                           .hidden = 4096,
                                           .mlpWidth = 10944,
                                           .layers = 46,
                                           .heads = 96,
                                           .keyValueHeads = 8,
                                           .maxPositions = 131072,
                                           .epsilon = 1e-5,
                                           .rope = RopeRules{.share = 0.5}});
  readAttentionBias(config, decoder);
  if (config.flag("use_qk_norm", false))
    addQwenHeadNorms(decoder);
  for (Layer &layer : decoder.layers)
    layer.attention.output.bias = false;
  readDeepseekExperts(config, decoder,
                      {.count = 128, .width = 1408, .denseLayers = 1, .router = {1, 1, 1}},
                      selfAttention);
  return decoder;
}

} // namespace llmc::models
