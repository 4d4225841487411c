#include "models/graph/GatedDeltaNet.h"

#include <cmath>

namespace llmc::models {
namespace {

/// Each has its heads side by side.
struct Projected {
  Value mixed; ///< The query, the key and the value.
  Value gate, strength, step;
};

Projected projectApart(Builder &builder, const GatedDeltaNet &net, const Value &input) {
  const int64_t keys = net.keyHeads * net.keySize, values = net.valueHeads * net.valueSize;
  return {builder.project("qkv", {"linear_attn.in_proj_qkv"}, input, 2 * keys + values),
          builder.project("gate", {"linear_attn.in_proj_z"}, input, values),
          builder.project("strength", {"linear_attn.in_proj_b"}, input, net.valueHeads),
          builder.project("step", {"linear_attn.in_proj_a"}, input, net.valueHeads)};
}

Projected projectInterleaved(Builder &builder, const GatedDeltaNet &net, const Value &input) {
  const auto project = [&](const std::string &name,
                           const std::vector<std::pair<std::string, int64_t>> &parts) {
    int64_t width = 0;
    for (const auto &[part, size] : parts)
      width += size;
    const Value joined =
        builder.project(name, {"linear_attn.in_proj_" + name}, input, net.keyHeads * width);
    const Value heads = builder.reshape(name + "_heads", joined, {net.keyHeads, width});
    std::vector<Value> results;
    for (int64_t begin = 0; const auto &[part, size] : parts) {
      const Value own = builder.slice(part + "_by_head", heads, begin, begin + size);
      results.push_back(builder.reshape(part, own, {net.keyHeads * size}));
      begin += size;
    }
    return results;
  };
  const int64_t group = net.valueHeads / net.keyHeads, values = group * net.valueSize;
  const std::vector<Value> wide =
      project("qkvz", {{"q", net.keySize}, {"k", net.keySize}, {"v", values}, {"gate", values}});
  const std::vector<Value> narrow = project("ba", {{"strength", group}, {"step", group}});
  return {builder.concat("qkv", {wide[0], wide[1], wide[2]}), wide[3], narrow[0], narrow[1]};
}

/// -exp(A_log) * softplus(step + dt_bias)
Value logDecayOf(Builder &builder, const Value &step) {
  const Value bias = builder.tensor("step_bias", "linear_attn.dt_bias", {step.width()});
  const Value time =
      builder.softplus("time", builder.apply("transformer.bias", "step_biased", {step, bias}));
  const Value logRates = builder.tensor("log_rates", "linear_attn.A_log", {step.width()});
  const Value rate =
      builder.apply("math.exp", "rate", {builder.broadcast("log_rate", logRates, step.type.shape)});
  return builder.apply("arith.negf", "log_decay", {builder.multiply("fading", rate, time)});
}

} // namespace

GatedDeltaNet GatedDeltaNet::read(Config &config) {
  const GatedDeltaNet net{config.size("linear_num_key_heads", 16, kMaxHeads),
                          config.size("linear_num_value_heads", 32, kMaxHeads),
                          config.size("linear_key_head_dim", 128, kMaxHeadSize),
                          config.size("linear_value_head_dim", 128, kMaxHeadSize),
                          config.size("linear_conv_kernel_dim", 4, kMaxTaps)};
  if (net.valueHeads % net.keyHeads)
    config.refuse("linear_num_key_heads",
                  fmt::format("they cannot be shared evenly among {} value heads", net.valueHeads));
  return net;
}

Value GatedDeltaNet::apply(Builder &builder, const Value &input) const {
  const Projected in = interleavesInputs ? projectInterleaved(builder, *this, input)
                                         : projectApart(builder, *this, input);
  const Value filter = builder.weight("filter", "linear_attn.conv1d", {in.mixed.width(), taps},
                                      {{"depthwise", true}});
  const Value mixed =
      builder.activate("mixed", activation,
                       builder.apply("transformer.causal_conv", "convolved", {in.mixed, filter}));
  const auto headsAt = [&](const std::string &name, int64_t begin, int64_t heads, int64_t size) {
    return builder.reshape(name + "_heads", builder.slice(name, mixed, begin, begin + heads * size),
                           {heads, size});
  };
  const int64_t keys = keyHeads * keySize;
  const Value unit =
      builder.divideByLength("query_unit", headsAt("query", 0, keyHeads, keySize), 1, 1e-6);
  const std::vector<Value> operands = {
      builder.scale("query_scaled", unit, 1 / std::sqrt(double(keySize))),
      builder.divideByLength("key_unit", headsAt("key", keys, keyHeads, keySize), 1, 1e-6),
      headsAt("value", 2 * keys, valueHeads, valueSize), logDecayOf(builder, in.step),
      builder.sigmoid("beta", in.strength)};
  const Value heads =
      builder.compute("transformer.delta_rule", "heads", operands, {operands[2].type});

  const Value normed =
      builder.norm("heads_normed", "linear_attn.norm", heads, Norm{Norm::Kind::Rms, epsilon});
  const Value opened = builder.activate("opened", Activation::Silu,
                                        builder.reshape("gate_heads", in.gate, heads.type.shape));
  const Value gated = builder.multiply("heads_gated", opened, normed);
  return builder.project("output", {"linear_attn.out_proj"},
                         builder.reshape("joined", gated, in.gate.type.shape), input.width());
}

} // namespace llmc::models
