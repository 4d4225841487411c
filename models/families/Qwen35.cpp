// Qwen3-Next and Qwen3.5: most layers have linear attention, and the others gate their output. With
// experts, they have a gated shared one too.
#include "models/families/Families.h"

#include "models/graph/GatedDeltaNet.h"

namespace llmc::models {
namespace {

/// The query's projection gives, head by head, the query and then a gate.
Value attendGated(Builder &builder, const Attention &attention, const Value &input) {
  const int64_t size = attention.headSize, queries = attention.heads * size;
  const int64_t keys = attention.keyValueHeads * size;
  const Value both = builder.reshape(
      "query_gate_heads", builder.project("query_gate", attention.inputs[0], input, 2 * queries),
      {attention.heads, 2 * size});
  const auto half = [&](const std::string &name, int64_t begin) {
    return builder.reshape(name, builder.slice(name + "_half", both, begin, begin + size),
                           {queries});
  };
  const Heads joined{half("query", 0), builder.project("key", attention.inputs[1], input, keys),
                     builder.project("value", attention.inputs[2], input, keys)};
  const Value mixed = mixHeads(builder, attention, prepareHeads(builder, attention, joined));
  const Value gated =
      builder.multiply("heads_gated", mixed, builder.sigmoid("opened", half("gate", size)));
  return builder.project("output", attention.output, gated, input.width());
}

Value addSharedExpert(Builder &builder, const Mlp &shared, const Value &input,
                      const Value &routed) {
  const Value own = denseMlp(builder, shared, input);
  const Value share = builder.sigmoid(
      "shared_share", builder.project("shared_gate", {"mlp.shared_expert_gate"}, input, 1));
  return builder.add("with_shared", routed, builder.multiply("shared", own, share));
}

/// For each layer, whether its attention is linear.
std::vector<bool> readLayerKinds(Config &config, size_t count) {
  constexpr std::string_view kKey = "layer_types";
  const size_t interval = config.size("full_attention_interval", 4, kMaxLayers);
  const auto types = config.optionalTexts(kKey);
  if (types && types->size() != count)
    config.refuse(kKey, fmt::format("it has {} entries for {} layers", types->size(), count));
  std::vector<bool> isLinear(count);
  for (size_t index = 0; index < count; ++index) {
    const bool isListed = types && index < types->size();
    isLinear[index] =
        isListed ? (*types)[index] == "linear_attention" : (index + 1) % interval != 0;
    if (isListed && !isLinear[index] && (*types)[index] != "full_attention")
      config.refuse(kKey,
                    fmt::format("entry {} is neither full_attention nor linear_attention", index));
  }
  return isLinear;
}

Decoder readHybrid(Config &config, Defaults defaults, bool interleavesInputs) {
  defaults.heads = 16;
  defaults.headSize = 256;
  defaults.maxPositions = 32768;
  // For text, the three streams of positions that these keys describe are equal.
  defaults.rope = RopeRules{.share = 0.25, .ownKeys = {"mrope_section", "mrope_interleaved"}};
  Decoder decoder = readLlamaLike(config, defaults);
  decoder.norm.kind = Norm::Kind::RmsPlusOne;
  readAttentionBias(config, decoder);
  addQwenHeadNorms(decoder);
  // Published configs have these too, and transformers reads none of them.
  for (const char *key : {"attn_output_gate", "mamba_ssm_dtype", "mtp_num_hidden_layers",
                          "mtp_use_dedicated_embeddings"})
    config.ignore(key);

  GatedDeltaNet net = GatedDeltaNet::read(config);
  net.activation = decoder.layers[0].mlp.activation;
  net.epsilon = decoder.norm.epsilon;
  net.interleavesInputs = interleavesInputs;
  const Mlp shared{config.size("shared_expert_intermediate_size", 512, kMaxMlpWidth),
                   net.activation,
                   Projection{"mlp.shared_expert.gate_proj"},
                   {"mlp.shared_expert.up_proj"},
                   {"mlp.shared_expert.down_proj"}};
  const std::vector<bool> kinds = readLayerKinds(config, decoder.layers.size());
  for (size_t index = 0; Layer &layer : decoder.layers) {
    const bool isLinear = kinds[index++];
    layer.name = isLinear ? "linear_block" : "block";
    layer.compute = [=](Builder &builder, const Layer &own, const Value &state) {
      const Value attended = addAttention(builder, own, state, [&](const Value &input) {
        return isLinear ? net.apply(builder, input) : attendGated(builder, own.attention, input);
      });
      return addMlp(builder, own, attended, [&](const Value &input) {
        const Value routed = feedForward(builder, own, input);
        return own.experts ? addSharedExpert(builder, shared, input, routed) : routed;
      });
    };
  }
  return decoder;
}

int64_t readExpertWidth(Config &config) {
  return config.size("moe_intermediate_size", 512, kMaxMlpWidth);
}

} // namespace

Decoder readQwen35(Config &config) {
  return readHybrid(
      config,
      {.vocabulary = 248320, .hidden = 4096, .mlpWidth = 12288, .layers = 32, .keyValueHeads = 4},
      /*interleavesInputs=*/false);
}

Decoder readQwen35Moe(Config &config) {
  Decoder decoder = readHybrid(
      config,
      {.vocabulary = 248320, .hidden = 2048, .mlpWidth = 512, .layers = 40, .keyValueHeads = 2},
      /*interleavesInputs=*/false);
  if (config.isSet("mlp_only_layers") || config.size("decoder_sparse_step", 1, kMaxLayers) != 1)
    config.refuse(config.isSet("mlp_only_layers") ? "mlp_only_layers" : "decoder_sparse_step",
                  "every layer of this family has experts");
  Experts experts = readExperts(config, 256, 8);
  experts.renormalize = true;
  readQwenExpertLayers(config, decoder, experts, readExpertWidth(config));
  return decoder;
}

Decoder readQwen3Next(Config &config) {
  Decoder decoder = readHybrid(
      config,
      {.vocabulary = 151936, .hidden = 2048, .mlpWidth = 5632, .layers = 48, .keyValueHeads = 2},
      /*interleavesInputs=*/true);
  Experts experts = readExperts(config, 512, 10);
  experts.renormalize = config.flag("norm_topk_prob", true);
  readQwenExpertLayers(config, decoder, experts, readExpertWidth(config));
  return decoder;
}

} // namespace llmc::models
