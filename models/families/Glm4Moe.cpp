// GLM-4.5 and its successors: RoPE on half of each head, and experts under DeepSeek's router.
#include "models/families/Families.h"

#include "models/graph/GroupedRouter.h"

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
  const Experts experts{
      .count =
          config.size(config.spelling("n_routed_experts", "num_local_experts"), 128, kMaxExperts),
      .chosen = config.size("num_experts_per_tok", 8, kMaxExperts),
      .renormalize = config.flag("norm_topk_prob", true),
      .router = "mlp.gate",
      .list = "mlp.experts"};
  const GroupedRouter router = GroupedRouter::read(config, experts);
  const int64_t width = config.size("moe_intermediate_size", 1408, kMaxMlpWidth);
  const Activation activation = decoder.layers[0].mlp.activation;
  const Mlp shared{width * config.size("n_shared_experts", 1, kMaxExperts),
                   activation,
                   Projection{"mlp.shared_experts.gate_proj"},
                   {"mlp.shared_experts.up_proj"},
                   {"mlp.shared_experts.down_proj"}};
  const int64_t dense = config.index("first_k_dense_replace", 1, kMaxLayers);
  for (int64_t index = 0; Layer &layer : decoder.layers) {
    layer.attention.output.bias = false;
    if (index++ < dense)
      continue;
    layer.experts = experts;
    layer.mlp = {width, activation, Projection{"gate_proj"}, {"up_proj"}, {"down_proj"}};
    layer.compute = [=](Builder &builder, const Layer &own, const Value &state) {
      return addMlp(builder, own, addAttention(builder, own, state), [&](const Value &input) {
        const Value mixed =
            mixExperts(builder, experts, own.mlp, input, router.choose(builder, experts, input));
        return builder.add("with_shared", mixed, denseMlp(builder, shared, input));
      });
    };
  }
  // One more layer is stored, which predicts further tokens.
  config.ignore("num_nextn_predict_layers");
  config.ignore("num_mtp_layers");
  decoder.ignoredSuffixes.push_back(fmt::format("layers.{}.", decoder.layers.size()));
  return decoder;
}

} // namespace llmc::models
