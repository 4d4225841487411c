#include "models/families/Families.h"

#include <algorithm>

namespace llmc::models {

void readQwenExpertLayers(Config &config, Decoder &decoder, Experts experts, int64_t width) {
  experts.router = "mlp.gate";
  experts.list = "mlp.experts";
  decoder.regularizers.balance = readBalance(config);
  const int64_t step = config.size("decoder_sparse_step", 1, kMaxLayers);
  const std::vector<int64_t> dense = config.indices("mlp_only_layers", kMaxLayers);
  for (int64_t index = 0; index < std::ssize(decoder.layers); ++index) {
    Layer &layer = decoder.layers[index];
    if ((index + 1) % step || std::ranges::count(dense, index))
      continue;
    layer.experts = experts;
    layer.mlp = {width, layer.mlp.activation, Projection{"gate_proj"}, {"up_proj"}, {"down_proj"}};
  }
}

Decoder readQwen3Moe(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 151936,
                                           .hidden = 2048,
                                           .mlpWidth = 6144,
                                           .layers = 24,
                                           .heads = 32,
                                           .keyValueHeads = 4,
                                           .maxPositions = 32768});
  readAttentionBias(config, decoder);
  addQwenHeadNorms(decoder);
  // Unlike its dense siblings, this family has no max_window_layers: every layer slides.
  const std::optional<int64_t> window = readQwenWindow(config);

  Experts experts = readExperts(config, 128, 8);
  experts.renormalize = config.flag("norm_topk_prob", false);
  readQwenExpertLayers(config, decoder, experts,
                       config.size("moe_intermediate_size", 768, kMaxMlpWidth));
  for (Layer &layer : decoder.layers)
    layer.attention.window = window;
  return decoder;
}

} // namespace llmc::models
