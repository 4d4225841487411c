#include "models/graph/Blocks.h"

namespace llmc::models {
namespace {

/// As Builder::project.
using Projector = std::function<Value(const char *, const Projection &, const Value &, int64_t)>;

Value anyMlp(Builder &builder, const Mlp &mlp, const Value &input, const Projector &project) {
  Value gate, up;
  if (mlp.gate == mlp.up) {
    const Value both = project("gate_up", mlp.up, input, 2 * mlp.width);
    gate = builder.slice("gate", both, 0, mlp.width);
    up = builder.slice("up", both, mlp.width, 2 * mlp.width);
  } else {
    gate = mlp.gate ? project("gate", *mlp.gate, input, mlp.width) : Value();
    up = project("up", mlp.up, input, mlp.width);
  }
  const Value activated = builder.activate("activated", mlp.activation, mlp.gate ? gate : up);
  return project("down", mlp.down, mlp.gate ? builder.multiply("gated", activated, up) : activated,
                 input.width());
}

} // namespace

Heads projectHeads(Builder &builder, const Attention &attention, const Value &input) {
  const int64_t queries = attention.heads * attention.headSize;
  const int64_t keys = attention.keyValueHeads * attention.headSize;
  if (attention.inputs.size() == 3)
    return {builder.project("query", attention.inputs[0], input, queries),
            builder.project("key", attention.inputs[1], input, keys),
            builder.project("value", attention.inputs[2], input, keys)};
  const Value all = builder.project("qkv", attention.inputs[0], input, queries + 2 * keys);
  return {builder.slice("query", all, 0, queries),
          builder.slice("key", all, queries, queries + keys),
          builder.slice("value", all, queries + keys, queries + 2 * keys)};
}

Value splitHeads(Builder &builder, const Attention &attention, const Value &joined) {
  return builder.reshape(joined.name + "_heads", joined,
                         {joined.width() / attention.headSize, attention.headSize});
}

Value rotate(Builder &builder, const Attention &attention, const char *name, const Value &heads) {
  if (!attention.rope)
    return heads;
  const auto [cos, sin] = builder.angles(*attention.rope);
  return builder.apply("transformer.rope", name, {heads, cos, sin},
                       {{"interleaved", attention.rope->interleaved}});
}

Heads prepareHeads(Builder &builder, const Attention &attention, const Heads &joined) {
  Heads heads{splitHeads(builder, attention, joined.query),
              splitHeads(builder, attention, joined.key),
              splitHeads(builder, attention, joined.value)};
  heads.query = builder.norm("query_normed", attention.queryNorm, heads.query);
  heads.key = builder.norm("key_normed", attention.keyNorm, heads.key);
  return {rotate(builder, attention, "query_rotated", heads.query),
          rotate(builder, attention, "key_rotated", heads.key), heads.value};
}

Value mixHeads(Builder &builder, const Attention &attention, const Heads &heads,
               const std::string &sinks) {
  Attributes options = {{"scale", static_cast<float>(attention.scale)}};
  if (attention.window)
    options["window"] = *attention.window;
  if (attention.softCap)
    options["soft_cap"] = static_cast<float>(*attention.softCap);
  if (const double rate = builder.regularizers().attention; rate > 0)
    options["dropout"] = static_cast<float>(rate);
  std::vector<Value> operands = {heads.query, heads.key, heads.value};
  if (!sinks.empty()) {
    operands.push_back(builder.tensor("sinks", sinks, {attention.heads}));
    options["sinks"] = true;
  }
  const Value mixed =
      builder.compute("transformer.attention", "heads", operands,
                      {{{attention.heads, heads.value.width()}}}, std::move(options));
  return builder.reshape("joined", mixed, {attention.heads * mixed.width()});
}

Value attend(Builder &builder, const Attention &attention, const Heads &heads, int64_t outputs) {
  return builder.project("output", attention.output, mixHeads(builder, attention, heads), outputs);
}

Value selfAttention(Builder &builder, const Attention &attention, const Value &input) {
  return attend(builder, attention,
                prepareHeads(builder, attention, projectHeads(builder, attention, input)),
                input.width());
}

Value denseMlp(Builder &builder, const Mlp &mlp, const Value &input) {
  return anyMlp(builder, mlp, input,
                [&](const auto &...arguments) { return builder.project(arguments...); });
}

Routing route(Builder &builder, const Experts &experts, const Value &logits) {
  Attributes options = {{"top", experts.chosen}, {"renormalize", experts.renormalize}};
  if (const double weight = builder.regularizers().balance; weight > 0)
    options["balance"] = static_cast<float>(weight);
  const Value weights = builder.compute(
      "transformer.route", "route", {logits},
      {{{experts.chosen}}, {{experts.chosen}, true, Type::Element::I32}}, std::move(options));
  return {weights, builder.resultOf(weights, 1, "experts")};
}

Value takeChosen(Builder &builder, std::string name, const Value &values, const Routing &routing) {
  return builder.compute(
      "transformer.take", std::move(name),
      {builder.broadcast(values.name + "_rows", values, values.type.shape), routing.experts},
      {routing.weights.type});
}

Value mixExperts(Builder &builder, const Experts &experts, const Mlp &mlp, const Value &input,
                 const Routing &routing) {
  const auto project = [&](const std::string &name, const Projection &projection, const Value &rows,
                           int64_t outputs) {
    const Value stack =
        builder.weight(name + "_weights", experts.list + ".{expert}." + projection.name,
                       {experts.count, outputs, rows.width()});
    return builder.compute("transformer.expert_linear", name, {rows, stack, routing.experts},
                           {{{experts.chosen, outputs}}});
  };
  return builder.compute("transformer.mix_experts", "mixed",
                         {anyMlp(builder, mlp, input, project), routing.weights}, {input.type});
}

Value feedForward(Builder &builder, const Layer &layer, const Value &input) {
  if (!layer.experts)
    return denseMlp(builder, layer.mlp, input);
  const Experts &experts = *layer.experts;
  const Value rows =
      builder.dropout("jittered", input, builder.regularizers().jitter, /*isJitter=*/true);
  const Value logits = builder.project("router", {experts.router}, rows, experts.count);
  return mixExperts(builder, experts, layer.mlp, rows, route(builder, experts, logits));
}

Value addAttention(Builder &builder, const Layer &layer, const Value &state, const Block &block) {
  builder.enter("attention");
  const Value input = builder.norm("attention_in", layer.attentionNorm, state);
  const Value change = block ? block(input) : selfAttention(builder, layer.attention, input);
  const Value normed = builder.norm("attention_out", layer.attentionOutputNorm, change);
  return builder.add("attended", state,
                     builder.dropout("attention_dropped", normed, builder.regularizers().residual));
}

Value addMlp(Builder &builder, const Layer &layer, const Value &state, const Block &block) {
  builder.enter("mlp");
  const Value input = builder.norm("mlp_in", layer.mlpNorm, state);
  const Value change = block ? block(input) : feedForward(builder, layer, input);
  const Value normed = builder.norm("mlp_out", layer.mlpOutputNorm, change);
  return builder.add("result", state,
                     builder.dropout("mlp_dropped", normed, builder.regularizers().residual));
}

} // namespace llmc::models
