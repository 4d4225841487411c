// gpt-oss: attention with sinks, and experts with biases and a clamped gate.
#include "models/families/Families.h"

namespace llmc::models {
namespace {

struct ClampedGate {
  double sharpness, limit;

  /// `both` has the gate in its even columns, and what it gates in the odd ones.
  Value apply(Builder &builder, const Value &both) const {
    const int64_t chosen = both.type.shape[0], width = both.width() / 2;
    const Value pairs = builder.reshape("pairs", both, {chosen, width, 2});
    const auto side = [&](const std::string &name, int64_t index) {
      const Value column = builder.slice(name + "_column", pairs, index, index + 1);
      return builder.atMost(name + "_capped", builder.reshape(name, column, {chosen, width}),
                            limit);
    };
    const Value gate = side("gate", 0), capped = side("up", 1);
    const Value up = builder.apply("arith.maximumf", "up_clamped",
                                   {capped, builder.splat("least", -limit, capped)});
    const Value opened = builder.sigmoid("opened", builder.scale("sharpened", gate, sharpness));
    const Value activated = builder.multiply("activated", gate, opened);
    return builder.multiply("gated", builder.add("raised", up, builder.splat("one", 1, up)),
                            activated);
  }
};

Value mixWithBiases(Builder &builder, const Layer &layer, const ClampedGate &gate,
                    const Value &input) {
  const Experts &experts = *layer.experts;
  const Routing routing = route(
      builder, experts, builder.project("router", {experts.router, true}, input, experts.count));
  // Gives the matmul, and its biases.
  const auto project = [&](const std::string &name, const Value &rows, int64_t outputs) {
    const std::string stored = fmt::format("{}.{}_proj", experts.list, name);
    const Type type{{experts.chosen, outputs}};
    const Value stack = builder.tensor(
        name + "_weights", stored, {experts.count, outputs, rows.width()}, {{"transposed", true}});
    const Value table = builder.tensor(name + "_table", stored + "_bias", {experts.count, outputs});
    return std::pair{
        builder.compute("transformer.expert_linear", name, {rows, stack, routing.experts}, {type}),
        builder.compute("transformer.expert_bias", name + "_biases", {routing.experts, table},
                        {type})};
  };
  const auto mix = [&](const char *name, const Value &assignments) {
    return builder.compute("transformer.mix_experts", name, {assignments, routing.weights},
                           {input.type});
  };
  const auto [both, bothBiases] = project("gate_up", input, 2 * layer.mlp.width);
  const auto [down, downBiases] =
      project("down", gate.apply(builder, builder.add("biased", both, bothBiases)), input.width());
  // Apart from their biases, a mesh can mix the experts' partial sums before it exchanges them.
  const Value mixed = mix("mixed", down);
  return builder.add("mixed_biased", mixed, mix("mixed_biases", downBiases));
}

} // namespace

Decoder readGptOss(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 201088,
                                           .hidden = 2880,
                                           .mlpWidth = 2880,
                                           .layers = 36,
                                           .heads = 64,
                                           .keyValueHeads = 8,
                                           .headSize = 64,
                                           .maxPositions = 131072,
                                           .epsilon = 1e-5,
                                           .rope = RopeRules{150000},
                                           .activationKey = {}});
  // Published configs have these too, and transformers reads none of them.
  for (const char *key : {"hidden_act", "experts_per_token", "initial_context_length"})
    config.ignore(key);
  readAttentionBias(config, decoder, true);
  readWindows(config, decoder, config.optionalSize("sliding_window", 128, kMaxPositions),
              [](int64_t layer) { return layer % 2 == 0; });
  Experts experts = readExperts(config, 128, 4);
  experts.renormalize = true;
  experts.router = "mlp.router";
  experts.list = "mlp.experts";
  decoder.regularizers.balance = readBalance(config);
  decoder.inputMajorExperts = true;
  const ClampedGate gate{config.positive("swiglu_alpha", 1.702),
                         config.positive("swiglu_limit", 7)};
  for (Layer &layer : decoder.layers) {
    layer.experts = experts;
    layer.compute = [gate](Builder &builder, const Layer &own, const Value &state) {
      const Value attended = addAttention(builder, own, state, [&](const Value &input) {
        const Attention &attention = own.attention;
        const Heads heads =
            prepareHeads(builder, attention, projectHeads(builder, attention, input));
        return builder.project("output", attention.output,
                               mixHeads(builder, attention, heads, "self_attn.sinks"),
                               input.width());
      });
      return addMlp(builder, own, attended,
                    [&](const Value &input) { return mixWithBiases(builder, own, gate, input); });
    };
  }
  return decoder;
}

} // namespace llmc::models
