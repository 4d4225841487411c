// DeepSeek-V3: keys and values are expanded from a latent, and a sigmoid routes to groups of
// experts. The compiler finds by itself that only the latent needs caching.
#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {
namespace {

struct LatentShape {
  std::optional<int64_t> queryRank;
  int64_t rank = 0;
  int64_t plain = 0, rotary = 0; ///< The two parts of a query or a key.
  int64_t value = 0;
};

Value attendToLatent(Builder &builder, const Attention &attention, const LatentShape &shape,
                     const Value &input) {
  // These two norms do not take the config's epsilon.
  constexpr Norm kNorm{Norm::Kind::Rms, 1e-6};
  const bool bias = attention.output.bias;
  const auto expand = [&](const std::string &name, const char *module, const Value &from,
                          int64_t size) {
    const Value joined = builder.project(name, {module}, from, attention.heads * size);
    return builder.reshape(name + "_heads", joined, {attention.heads, size});
  };

  Value source = input;
  if (shape.queryRank)
    source = builder.norm(
        "query_latent", "self_attn.q_a_layernorm",
        builder.project("query_down", {"self_attn.q_a_proj", bias}, input, *shape.queryRank),
        kNorm);
  const Value query = expand("query", shape.queryRank ? "self_attn.q_b_proj" : "self_attn.q_proj",
                             source, shape.plain + shape.rotary);
  const Value queryPlain = builder.slice("query_plain", query, 0, shape.plain);
  const Value queryRotated =
      rotate(builder, attention, "query_rotated",
             builder.slice("query_rotary", query, shape.plain, query.width()));

  const Value down = builder.project("down", {"self_attn.kv_a_proj_with_mqa", bias}, input,
                                     shape.rank + shape.rotary);
  const Value latent = builder.norm("latent", "self_attn.kv_a_layernorm",
                                    builder.slice("compressed", down, 0, shape.rank), kNorm);
  const Value keyRotary = builder.slice("key_rotary", down, shape.rank, down.width());
  const Value keyRotated = rotate(builder, attention, "key_rotated",
                                  builder.reshape("key_head", keyRotary, {1, shape.rotary}));
  const Value both = expand("key_value", "self_attn.kv_b_proj", latent, shape.plain + shape.value);
  const Value keyPlain = builder.slice("key_plain", both, 0, shape.plain);
  const Value keyShared =
      builder.broadcast("key_shared", keyRotated, {attention.heads, shape.rotary});
  return attend(builder, attention,
                {builder.concat("queries", {queryPlain, queryRotated}),
                 builder.concat("keys", {keyPlain, keyShared}),
                 builder.slice("values", both, shape.plain, both.width())},
                input.width());
}

/// What a scaled RoPE multiplies the softmax's scale by.
double readScaleFactor(Config &config) {
  std::optional<Config> scaling = config.optionalObject("rope_scaling");
  if (!scaling)
    scaling = config.optionalObject("rope_parameters");
  if (!scaling || !scaling->isSet("mscale_all_dim"))
    return 1;
  const double factor = scaling->positive("factor", std::nullopt);
  const double rate = scaling->positive("mscale_all_dim", std::nullopt);
  return std::pow(1 + 0.1 * rate * std::log(std::max(factor, 1.0)), 2);
}

/// Published configs spell out the router, and transformers has only this one.
void refuseOtherRouters(Config &config) {
  for (const auto [key, only] : {std::pair("scoring_func", "sigmoid"), {"topk_method", "noaux_tc"}})
    if (config.optionalText(key).value_or(only) != only)
      config.refuse(key, fmt::format("only {} is supported", only));
  if (config.size("moe_layer_freq", 1, kMaxLayers) != 1)
    config.refuse("moe_layer_freq", "every layer after the dense ones must have experts");
  for (const char *key : {"ep_size", "aux_loss_alpha", "seq_aux"})
    config.ignore(key);
}

} // namespace

void readDeepseekExperts(Config &config, Decoder &decoder, const DeepseekDefaults &defaults,
                         const AttentionBlock &attention) {
  const Experts experts{.count =
                            config.size(config.spelling("n_routed_experts", "num_local_experts"),
                                        defaults.count, kMaxExperts),
                        .chosen = config.size("num_experts_per_tok", 8, kMaxExperts),
                        .renormalize = config.flag("norm_topk_prob", true),
                        .router = "mlp.gate",
                        .list = "mlp.experts"};
  const GroupedRouter router = GroupedRouter::read(config, experts, defaults.router);
  const int64_t width = config.size("moe_intermediate_size", defaults.width, kMaxMlpWidth);
  const Activation activation = decoder.layers[0].mlp.activation;
  const Mlp shared{width * config.index("n_shared_experts", 1, kMaxExperts),
                   activation,
                   Projection{"mlp.shared_experts.gate_proj"},
                   {"mlp.shared_experts.up_proj"},
                   {"mlp.shared_experts.down_proj"}};
  const auto compute = [=](Builder &builder, const Layer &layer, const Value &state) {
    const Value attended = addAttention(builder, layer, state, [&](const Value &input) {
      return attention(builder, layer.attention, input);
    });
    return addMlp(builder, layer, attended, [&](const Value &input) {
      if (!layer.experts)
        return denseMlp(builder, layer.mlp, input);
      const Value mixed =
          mixExperts(builder, experts, layer.mlp, input, router.choose(builder, experts, input));
      return shared.width == 0
                 ? mixed
                 : builder.add("with_shared", mixed, denseMlp(builder, shared, input));
    });
  };
  const int64_t dense = config.index("first_k_dense_replace", defaults.denseLayers, kMaxLayers);
  for (int64_t index = 0; Layer &layer : decoder.layers) {
    layer.compute = compute;
    if (index++ < dense)
      continue;
    layer.experts = experts;
    layer.mlp = {width, activation, Projection{"gate_proj"}, {"up_proj"}, {"down_proj"}};
  }
  if (shared.width == 0)
    decoder.ignoredSuffixes.emplace_back("shared_experts.");
  // One more layer is stored, which predicts further tokens.
  config.ignore("num_nextn_predict_layers");
  config.ignore("num_mtp_layers");
  decoder.ignoredSuffixes.push_back(fmt::format("layers.{}.", decoder.layers.size()));
}

Decoder readDeepseekV3(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 129280,
                                           .hidden = 7168,
                                           .mlpWidth = 18432,
                                           .layers = 61,
                                           .heads = 128,
                                           .headSize = 64,
                                           .maxPositions = 4096,
                                           .rope = std::nullopt});
  readAttentionBias(config, decoder);
  refuseOtherRouters(config);
  const LatentShape shape{config.optionalSize("q_lora_rank", 1536, kMaxHidden),
                          config.size("kv_lora_rank", 512, kMaxHidden),
                          config.size("qk_nope_head_dim", 128, kMaxHeadSize),
                          config.size("qk_rope_head_dim", 64, kMaxHeadSize),
                          config.size("v_head_dim", 128, kMaxHeadSize)};
  config.ignore("qk_head_dim");
  Attention attention = decoder.layers[0].attention;
  if (attention.keyValueHeads != attention.heads)
    config.refuse("num_key_value_heads", "it must equal num_attention_heads");
  if (shape.rotary % 2)
    config.refuse("qk_rope_head_dim", "RoPE needs an even number of channels");
  attention.rope = readRope(config, shape.rotary, {}, decoder.maxPositions);
  attention.rope->interleaved = config.flag("rope_interleave", true);
  attention.scale = readScaleFactor(config) / std::sqrt(double(shape.plain + shape.rotary));
  for (Layer &layer : decoder.layers)
    layer.attention = attention;
  readDeepseekExperts(config, decoder,
                      {.count = 256, .width = 2048, .denseLayers = 3, .router = {8, 4, 2.5}},
                      [shape](Builder &builder, const Attention &own, const Value &input) {
                        return attendToLatent(builder, own, shape, input);
                      });
  return decoder;
}

} // namespace llmc::models
