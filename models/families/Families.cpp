#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {
namespace {

Attention readAttention(Config &config, const Defaults &defaults, int64_t hidden) {
  const int64_t heads = config.size("num_attention_heads", defaults.heads, kMaxHeads);
  const int64_t keyValueHeads =
      config.optionalSize("num_key_value_heads", defaults.keyValueHeads, kMaxHeads).value_or(heads);
  if (heads % keyValueHeads)
    config.refuse("num_key_value_heads",
                  fmt::format("{} key/value heads cannot be shared evenly among {} query heads",
                              keyValueHeads, heads));

  const auto stated = config.optionalSize("head_dim", defaults.headSize, kMaxHeadSize);
  if (!stated && (hidden % heads || hidden / heads > kMaxHeadSize))
    config.refuse("num_attention_heads",
                  fmt::format("without head_dim, it must divide hidden_size {} into heads of at "
                              "most {}",
                              hidden, kMaxHeadSize));
  const int64_t headSize = stated.value_or(ceilDiv(hidden, heads));
  return {.heads = heads,
          .keyValueHeads = keyValueHeads,
          .headSize = headSize,
          .inputs = {{"self_attn.q_proj"}, {"self_attn.k_proj"}, {"self_attn.v_proj"}},
          .output = {"self_attn.o_proj"},
          .scale = 1 / std::sqrt(double(headSize))};
}

} // namespace

Decoder readLlamaLike(Config &config, const Defaults &defaults) {
  Decoder decoder{
      .vocabulary = config.size("vocab_size", defaults.vocabulary, kMaxVocabulary),
      .hidden = config.size("hidden_size", defaults.hidden, kMaxHidden),
      .maxPositions = config.size("max_position_embeddings", defaults.maxPositions, kMaxPositions),
      .norm = {Norm::Kind::Rms, config.positive(defaults.epsilonKey, defaults.epsilon)},
      .embedding = "model.embed_tokens",
      .layerList = "model.layers",
      .finalNorm = "model.norm",
      .head = "lm_head",
      .tiedHead = config.flag("tie_word_embeddings", defaults.tiedHead),
      .regularizers = {.attention = config.rate("attention_dropout")},
      .optionalPrefix = "model.",
      .ignoredSuffixes = {"rotary_emb.inv_freq"},
  };
  Layer layer{
      .attentionNorm = "input_layernorm",
      .mlpNorm = "post_attention_layernorm",
      .attention = readAttention(config, defaults, decoder.hidden),
      .mlp = {.width = config.size("intermediate_size", defaults.mlpWidth, kMaxMlpWidth),
              .activation = readActivation(config, defaults.activationKey, defaults.activation),
              .gate = Projection{"mlp.gate_proj"},
              .up = {"mlp.up_proj"},
              .down = {"mlp.down_proj"}},
  };
  const int64_t count = config.size("num_hidden_layers", defaults.layers, kMaxLayers);
  if (defaults.rope)
    layer.attention.rope =
        readRope(config, layer.attention.headSize, *defaults.rope, decoder.maxPositions);
  decoder.layers.assign(count, layer);
  return decoder;
}

Activation readActivation(Config &config, std::string_view key, Activation fallback) {
  using enum Activation;
  constexpr std::pair<std::string_view, Activation> kNames[] = {
      {"silu", Silu},
      {"swish", Silu},
      {"gelu", GeluErf},
      {"gelu_python", GeluErf},
      {"gelu_new", GeluTanh},
      {"gelu_fast", GeluTanh},
      {"gelu_accurate", GeluTanh},
      {"gelu_pytorch_tanh", GeluTanh},
      {"gelu_python_tanh", GeluTanh},
      {"relu", Relu},
      {"relu2", ReluSquared},
  };
  const std::optional<std::string> stated = config.optionalText(key);
  for (const auto &[name, activation] : kNames)
    if (stated == name)
      return activation;
  if (stated)
    config.refuse(key, "the activations are silu, gelu and its tanh forms, relu and relu2");
  return fallback;
}

void readAttentionBias(Config &config, Decoder &decoder, bool fallback) {
  const bool bias = config.flag("attention_bias", fallback);
  for (Layer &layer : decoder.layers) {
    for (Projection &input : layer.attention.inputs)
      input.bias = bias;
    layer.attention.output.bias = bias;
  }
}

void readMlpBias(Config &config, Decoder &decoder) {
  const bool bias = config.flag("mlp_bias", false);
  for (Layer &layer : decoder.layers)
    layer.mlp.gate->bias = layer.mlp.up.bias = layer.mlp.down.bias = bias;
}

void readWindows(Config &config, Decoder &decoder, std::optional<int64_t> window,
                 const std::function<bool(int64_t)> &slides) {
  constexpr std::string_view kKey = "layer_types";
  const auto types = config.optionalTexts(kKey);
  if (types && types->size() != decoder.layers.size())
    return config.refuse(
        kKey, fmt::format("it has {} entries for {} layers", types->size(), decoder.layers.size()));
  for (size_t index = 0; index < decoder.layers.size(); ++index) {
    const bool sliding = types ? (*types)[index] == "sliding_attention" : slides(index);
    if (types && !sliding && (*types)[index] != "full_attention")
      config.refuse(kKey,
                    fmt::format("entry {} is neither full_attention nor sliding_attention", index));
    if (types && sliding && !window)
      config.refuse(kKey, fmt::format("layer {} slides, but no sliding_window is in use", index));
    if (sliding)
      decoder.layers[index].attention.window = window;
  }
}

void readRopeByWindow(Config &config, Decoder &decoder, ThetaOfLayers full, ThetaOfLayers sliding) {
  config.ignore(full.key);
  config.ignore(sliding.key);
  std::map<std::pair<bool, int64_t>, Rope> known;
  for (Layer &layer : decoder.layers) {
    Attention &attention = layer.attention;
    const auto [key, fallback] = attention.window ? sliding : full;
    const auto [entry, isNew] =
        known.try_emplace({attention.window.has_value(), attention.headSize});
    if (isNew)
      entry->second = readRopeOfLayers(config, attention.window.has_value(), attention.headSize,
                                       key, fallback, decoder.maxPositions);
    attention.rope = entry->second;
  }
}

double readBalance(Config &config) {
  constexpr std::string_view kKey = "router_aux_loss_coef";
  const bool isZero = config.has(kKey) && !config.isSet(kKey);
  return config.isSet("output_router_logits") && !isZero ? config.positive(kKey, 0.001) : 0;
}

Experts readExperts(Config &config, int64_t defaultCount, int64_t defaultChosen) {
  const Experts experts{
      .count = config.size(config.spelling("num_local_experts", "num_experts"), defaultCount,
                           kMaxExperts),
      .chosen = config.size("num_experts_per_tok", defaultChosen, kMaxExperts),
  };
  if (experts.chosen > experts.count)
    config.refuse("num_experts_per_tok",
                  fmt::format("cannot choose {} of {} experts", experts.chosen, experts.count));
  return experts;
}

} // namespace llmc::models
