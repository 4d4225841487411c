// Phi-3 and Phi-4: Llama with its input projections stored together, and LongRoPE.
#include "models/families/Families.h"

namespace llmc::models {

Decoder readPhi3(Config &config) {
  Decoder decoder =
      readLlamaLike(config, {.vocabulary = 32064,
                             .hidden = 3072,
                             .mlpWidth = 8192,
                             .layers = 32,
                             .heads = 32,
                             .maxPositions = 4096,
                             .epsilon = 1e-5,
                             .rope = RopeRules{.share = 1, .scalesAsLongRope = true}});
  config.ignore("original_max_position_embeddings");
  // Its config has an embd_pdrop too, which transformers does not apply.
  decoder.regularizers.residual = config.rate("resid_pdrop");
  const auto window = config.optionalSize("sliding_window", std::nullopt, kMaxPositions);
  for (Layer &layer : decoder.layers) {
    layer.attention.inputs = {{"self_attn.qkv_proj"}};
    layer.attention.window = window < decoder.maxPositions ? window : std::nullopt;
    layer.mlp.gate = layer.mlp.up = {"mlp.gate_up_proj"};
  }
  return decoder;
}

} // namespace llmc::models
