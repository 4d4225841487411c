#include "models/families/Families.h"

namespace llmc::models {

Decoder readMixtral(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 32000,
                                           .hidden = 4096,
                                           .mlpWidth = 14336,
                                           .layers = 32,
                                           .heads = 32,
                                           .keyValueHeads = 8,
                                           .maxPositions = 131072,
                                           .epsilon = 1e-5,
                                           .rope = RopeRules{1e6}});
  Experts experts = readExperts(config, 8, 2);
  experts.renormalize = true;
  experts.router = "block_sparse_moe.gate";
  experts.list = "block_sparse_moe.experts";
  decoder.regularizers.jitter = config.rate("router_jitter_noise");
  decoder.regularizers.balance = readBalance(config);
  const auto window = config.optionalSize("sliding_window", std::nullopt, kMaxPositions);
  for (Layer &layer : decoder.layers) {
    layer.attention.window = window;
    layer.experts = experts;
    layer.mlp.gate = {"w1"};
    layer.mlp.up = {"w3"};
    layer.mlp.down = {"w2"};
  }
  return decoder;
}

} // namespace llmc::models
