// Gemma 4. Its full layers have wider heads, and its last layers may attend to the keys of earlier
// ones. It may have experts beside its MLP, and a second embedding for each layer.
#include "models/families/Families.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace llmc::models {
namespace {

enum class KeyUse : uint8_t { Own, Shares, Borrows };

struct Extras {
  KeyUse keys = KeyUse::Own;
  bool valuesAreKeys = false; ///< Before their norm and RoPE.
  int64_t expertWidth = 0;
  /// Of the second embedding, whose width for each layer is 0 if there is none.
  int64_t inputWidth = 0, inputVocabulary = 0, layers = 0;
};

Value attendTo(Builder &builder, const Attention &attention, const Extras &extras,
               const Value &input) {
  const auto project = [&](const char *name, const Projection &projection, int64_t heads) {
    return splitHeads(builder, attention,
                      builder.project(name, projection, input, heads * attention.headSize));
  };
  const std::string kind = attention.window ? "sliding" : "full";
  Heads heads{project("query", attention.inputs[0], attention.heads)};
  if (extras.keys == KeyUse::Borrows) {
    heads.key = builder.shared(kind + "_keys");
    heads.value = builder.shared(kind + "_values");
  } else {
    heads.key = project("key", attention.inputs[1], attention.keyValueHeads);
    heads.value = builder.normalize(
        "value_normed", extras.valuesAreKeys
                            ? heads.key
                            : project("value", attention.inputs[2], attention.keyValueHeads));
    heads.key = rotate(builder, attention, "key_rotated",
                       builder.norm("key_normed", attention.keyNorm, heads.key));
  }
  if (extras.keys == KeyUse::Shares) {
    builder.share(kind + "_keys", heads.key);
    builder.share(kind + "_values", heads.value);
  }
  heads.query = rotate(builder, attention, "query_rotated",
                       builder.norm("query_normed", attention.queryNorm, heads.query));
  return attend(builder, attention, heads, input.width());
}

/// The router and the experts each have a norm of their own, on the `state` before the MLP's.
Value mixWithExperts(Builder &builder, const Layer &layer, int64_t width, const Value &state,
                     const Value &input) {
  const Experts &experts = *layer.experts;
  const Value dense = builder.norm("dense_out", "post_feedforward_layernorm_1",
                                   denseMlp(builder, layer.mlp, input));
  const Value normed = builder.normalize("router_normed", state);
  const Value gained = builder.multiply(
      "router_gained", normed, builder.tensor("router_gain", "router.scale", {state.width()}));
  const Value routerInput =
      builder.scale("router_in", gained, 1 / std::sqrt(double(state.width())));
  Routing routing = route(builder, experts,
                          builder.project("router", {experts.router}, routerInput, experts.count));
  const Value gains = builder.tensor("expert_gains", "router.per_expert_scale", {experts.count});
  routing.weights = builder.multiply("shares", routing.weights,
                                     takeChosen(builder, "chosen_gains", gains, routing));
  const Mlp expert{
      width, layer.mlp.activation, Projection{"gate_proj"}, {"up_proj"}, {"down_proj"}};
  const Value mixed =
      mixExperts(builder, experts, expert,
                 builder.norm("experts_in", "pre_feedforward_layernorm_2", state), routing);
  return builder.add("both", dense,
                     builder.norm("experts_out", "post_feedforward_layernorm_2", mixed));
}

/// The second embedding of all layers, side by side.
Value embedForLayers(Builder &builder, const Extras &extras) {
  builder.enter("embedding");
  const int64_t width = extras.layers * extras.inputWidth;
  const Value state = builder.shared(kEmbedded);
  const Value table = builder.weight("layer_table", "model.embed_tokens_per_layer",
                                     {extras.inputVocabulary, width});
  const Value own =
      builder.embed("looked_up", builder.tokens(), table, std::sqrt(double(extras.inputWidth)));
  const Value projected =
      builder.project("projected", {"model.per_layer_model_projection"}, state, width);
  const Value scaled = builder.scale("shrunk", projected, 1 / std::sqrt(double(state.width())));
  const Value normed =
      builder.norm("layers_normed", "model.per_layer_projection_norm",
                   builder.reshape("by_layer", scaled, {extras.layers, extras.inputWidth}));
  const Value sum = builder.add("summed", builder.reshape("flat", normed, {width}), own);
  return builder.scale("layer_inputs", sum, 1 / std::numbers::sqrt2);
}

Value addLayerInput(Builder &builder, Activation activation, const Extras &extras,
                    const Value &state) {
  const Value all = builder.once("layer_inputs",
                                 [&](Builder &forward) { return embedForLayers(forward, extras); });
  const int64_t first = builder.layer() * extras.inputWidth;
  const Value own = builder.forward().slice("layer_input", all, first, first + extras.inputWidth);
  builder.enter("layer_input");
  const Value gate =
      builder.project("input_gate", {"per_layer_input_gate"}, state, extras.inputWidth);
  const Value gated =
      builder.multiply("gated_input", builder.activate("opened", activation, gate), own);
  const Value change =
      builder.project("input_change", {"per_layer_projection"}, gated, state.width());
  return builder.add("enriched", state,
                     builder.norm("input_out", "post_per_layer_input_norm", change));
}

Value computeLayer(Builder &builder, const Layer &layer, const Extras &extras, Value state) {
  state = addAttention(builder, layer, state, [&](const Value &input) {
    return attendTo(builder, layer.attention, extras, input);
  });
  state = addMlp(builder, layer, state, [&](const Value &input) {
    return layer.experts ? mixWithExperts(builder, layer, extras.expertWidth, state, input)
                         : denseMlp(builder, layer.mlp, input);
  });
  if (extras.inputWidth > 0)
    state = addLayerInput(builder, layer.mlp.activation, extras, state);
  return builder.multiply("scaled", state, builder.buffer("layer_scalar", "layer_scalar", 1));
}

/// Published files state the full layers' heads, and transformers saves them layer by layer.
void readHeadShapes(Config &config, Decoder &decoder, bool valuesAreKeys) {
  const int64_t size = config.size("global_head_dim", 512, kMaxHeadSize);
  const auto heads = config.optionalSize("num_global_key_value_heads", std::nullopt, kMaxHeads);
  std::optional<Config> byLayer = config.optionalObject("per_layer_config");
  const bool isByLayer = config.has("per_layer_config");
  for (size_t index = 0; index < decoder.layers.size(); ++index) {
    Attention &attention = decoder.layers[index].attention;
    if (!isByLayer && !attention.window) {
      attention.headSize = size;
      attention.keyValueHeads =
          valuesAreKeys ? heads.value_or(attention.keyValueHeads) : attention.keyValueHeads;
    }
    // transformers pads the numbers with zeros to one length.
    for (int digits = 1; byLayer && digits <= 4; ++digits)
      if (auto own = byLayer->optionalObject(fmt::format("{:0{}}", index, digits))) {
        attention.headSize = own->size("head_dim", attention.headSize, kMaxHeadSize);
        attention.keyValueHeads =
            own->size("num_key_value_heads", attention.keyValueHeads, kMaxHeads);
        for (const std::string &key : own->unreadKeys())
          own->refuse(key, "a layer may have only its own head_dim and num_key_value_heads");
      }
    if (attention.heads % attention.keyValueHeads)
      config.refuse(isByLayer ? "per_layer_config" : "num_global_key_value_heads",
                    "the key/value heads must divide the query heads");
    attention.scale = 1;
  }
  for (const std::string &key : byLayer ? byLayer->unreadKeys() : std::vector<std::string>())
    byLayer->refuse(key, "there is no such layer");
}

/// Each of the last layers takes its keys from the last earlier one of its kind.
std::vector<KeyUse> readKeyUses(Config &config, const std::vector<Layer> &layers) {
  constexpr std::string_view kKey = "num_kv_shared_layers";
  const int64_t first = std::ssize(layers) - config.index(kKey, 0, std::ssize(layers));
  std::vector<KeyUse> uses(layers.size(), KeyUse::Own);
  for (int64_t index = first; index < std::ssize(layers); ++index) {
    const Attention &own = layers[index].attention;
    int64_t source = first - 1;
    while (source >= 0 && layers[source].attention.window != own.window)
      --source;
    if (source < 0 || layers[source].attention.headSize != own.headSize) {
      config.refuse(kKey, fmt::format("no earlier layer has keys of layer {}'s kind", index));
      continue;
    }
    uses[source] = KeyUse::Shares;
    uses[index] = KeyUse::Borrows;
  }
  return uses;
}

std::optional<Experts> readExpertsBeside(Config &config, Extras &extras) {
  const auto count = config.optionalSize("num_experts", std::nullopt, kMaxExperts);
  const auto chosen =
      config.optionalSize("top_k_experts", std::nullopt, count.value_or(kMaxExperts));
  const auto width = config.optionalSize("moe_intermediate_size", std::nullopt, kMaxMlpWidth);
  if (!config.flag("enable_moe_block", false))
    return std::nullopt;
  if (!count || !chosen || !width)
    config.refuse("enable_moe_block",
                  "it needs num_experts, top_k_experts and moe_intermediate_size");
  extras.expertWidth = width.value_or(1);
  return Experts{count.value_or(1), chosen.value_or(1), true, "router.proj", "experts"};
}

} // namespace

Decoder readGemma4(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 262144,
                                           .hidden = 2304,
                                           .mlpWidth = 9216,
                                           .layers = 30,
                                           .heads = 8,
                                           .keyValueHeads = 4,
                                           .headSize = 256,
                                           .maxPositions = 131072,
                                           .rope = std::nullopt,
                                           .tiedHead = true,
                                           .activationKey = "hidden_activation",
                                           .activation = Activation::GeluTanh});
  // With "vision", only the tokens of images see each other.
  if (config.isSet("use_bidirectional_attention") &&
      config.optionalText("use_bidirectional_attention") != "vision")
    config.refuse("use_bidirectional_attention", "only causal attention is supported");
  decoder.embeddingScale = std::sqrt(double(decoder.hidden));
  decoder.logitSoftCap = config.optionalPositive("final_logit_softcapping");
  readAttentionBias(config, decoder);
  addGemmaOutputNorms(decoder);
  addQwenHeadNorms(decoder);
  readWindows(config, decoder, config.size("sliding_window", 512, kMaxPositions),
              [](int64_t layer) { return (layer + 1) % 6 != 0; });
  decoder.layers.back().attention.window.reset();
  const bool valuesAreKeys = config.flag("attention_k_eq_v", false);
  readHeadShapes(config, decoder, valuesAreKeys);
  readRopeByWindow(config, decoder, {"", 1e6}, {"", 1e4});

  Extras extras{.inputWidth = config.index("hidden_size_per_layer_input", 256, kMaxHeadSize),
                .inputVocabulary =
                    config.index("vocab_size_per_layer_input", 262144, kMaxVocabulary),
                .layers = std::ssize(decoder.layers)};
  if (extras.inputWidth > 0 && extras.inputVocabulary < decoder.vocabulary)
    config.refuse("vocab_size_per_layer_input", "some tokens would have no row");
  const std::optional<Experts> experts = readExpertsBeside(config, extras);
  const std::vector<KeyUse> keyUses = readKeyUses(config, decoder.layers);
  const bool doublesMlp = config.flag("use_double_wide_mlp", false);
  for (size_t index = 0; index < keyUses.size(); ++index) {
    Layer &layer = decoder.layers[index];
    extras.keys = keyUses[index];
    extras.valuesAreKeys = valuesAreKeys && !layer.attention.window;
    layer.experts = experts;
    layer.compute = [extras](Builder &builder, const Layer &own, const Value &state) {
      return computeLayer(builder, own, extras, state);
    };
    if (extras.keys != KeyUse::Borrows)
      continue;
    layer.mlp.width *= doublesMlp ? 2 : 1;
    for (const char *module : {"k_proj", "v_proj", "k_norm"})
      decoder.ignoredSuffixes.push_back(fmt::format("layers.{}.self_attn.{}.", index, module));
  }
  return decoder;
}

} // namespace llmc::models
