#include "compiler/Import/Emitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
namespace {
using namespace transformer;

/// Query, key and value, each with its heads side by side.
std::array<Value, 3> projectInputs(Emitter &emit, const models::Attention &attention, Value input) {
  const int64_t queries = attention.heads * attention.headSize;
  const int64_t keys = attention.keyValueHeads * attention.headSize;
  if (attention.inputs.size() == 3)
    return {emit.project("query", attention.inputs[0], input, queries),
            emit.project("key", attention.inputs[1], input, keys),
            emit.project("value", attention.inputs[2], input, keys)};
  const Value all = emit.project("qkv", attention.inputs[0], input, queries + 2 * keys);
  return {emit.unscoped<SliceOp>("query", all, 0, queries),
          emit.unscoped<SliceOp>("key", all, queries, queries + keys),
          emit.unscoped<SliceOp>("value", all, queries + keys, queries + 2 * keys)};
}

/// `angles` is cos and sin, or empty.
Value emitAttention(Emitter &emit, const models::Attention &attention, Value input,
                    ValueRange angles) {
  const auto splitHeads = [&](const Twine &name, Value joined) -> Value {
    const int64_t shape[] = {lastSize(joined) / attention.headSize, attention.headSize};
    return emit.unscoped<ReshapeOp>(name, joined, ArrayRef(shape));
  };
  auto [query, key, value] = projectInputs(emit, attention, input);
  query = splitHeads("query_heads", query);
  key = splitHeads("key_heads", key);
  value = splitHeads("value_heads", value);
  query = emit.norm("query_normed", attention.queryNorm, query);
  key = emit.norm("key_normed", attention.keyNorm, key);
  if (!angles.empty()) {
    query = emit.compute<RopeOp>("query_rotated", query, angles[0], angles[1]);
    key = emit.compute<RopeOp>("key_rotated", key, angles[0], angles[1]);
  }

  const IntegerAttr window =
      attention.window ? emit.builder().getI64IntegerAttr(*attention.window) : IntegerAttr();
  const Value heads =
      emit.compute<AttentionOp>("heads", query, key, value, emit.number(attention.scale), window,
                                emit.number(attention.softCap));
  const int64_t width = attention.heads * attention.headSize;
  const Value joined = emit.unscoped<ReshapeOp>("joined", heads, ArrayRef(width));
  return emit.project("output", attention.output, joined, lastSize(input));
}

Value emitConvolution(Emitter &emit, const models::GatedConvolution &convolution, Value input) {
  const int64_t width = lastSize(input);
  const Value all = emit.project("in", convolution.input, input, 3 * width);
  const Value inputGate = emit.unscoped<SliceOp>("input_gate", all, 0, width);
  const Value outputGate = emit.unscoped<SliceOp>("output_gate", all, width, 2 * width);
  const Value signal = emit.unscoped<SliceOp>("signal", all, 2 * width, 3 * width);
  const Value gated = emit.compute<arith::MulFOp>("gated_in", inputGate, signal);
  const Value filter = emit.weight("filter", convolution.filter.name, {width, convolution.taps});
  filter.getDefiningOp<WeightOp>().setDepthwise(true);
  Value mixed = emit.compute<CausalConvOp>("convolved", gated, filter);
  if (convolution.filter.bias)
    mixed = emit.compute<BiasOp>("convolved_biased", mixed,
                                 emit.bias("filter_bias", convolution.filter.name, width));
  return emit.project("output", convolution.output,
                      emit.compute<arith::MulFOp>("gated_out", outputGate, mixed), width);
}

Value activate(Emitter &emit, models::Activation activation, Value input) {
  const auto apply = [&](Nonlinearity function) -> Value {
    return emit.compute<ActivationOp>("activated", function, input);
  };
  switch (activation) {
  case models::Activation::Silu:
    return apply(Nonlinearity::Silu);
  case models::Activation::GeluTanh:
    return apply(Nonlinearity::GeluTanh);
  case models::Activation::GeluErf:
    return apply(Nonlinearity::GeluErf);
  case models::Activation::Relu:
    return apply(Nonlinearity::Relu);
  case models::Activation::ReluSquared: {
    const Value relu = apply(Nonlinearity::Relu);
    return emit.compute<arith::MulFOp>("squared", relu, relu);
  }
  }
  llvm_unreachable("every activation is listed");
}

/// As Emitter::project.
using Projector = function_ref<Value(StringRef, const models::Projection &, Value, int64_t)>;

Value emitMlp(Emitter &emit, const models::Mlp &mlp, Value input, Projector project) {
  const Value gate = mlp.gate ? project("gate", *mlp.gate, input, mlp.width) : Value();
  const Value up = project("up", mlp.up, input, mlp.width);
  Value inner = activate(emit, mlp.activation, gate ? gate : up);
  if (gate)
    inner = emit.compute<arith::MulFOp>("gated", inner, up);
  return project("down", mlp.down, inner, lastSize(input));
}

Value emitDenseMlp(Emitter &emit, const models::Mlp &mlp, Value input) {
  return emitMlp(emit, mlp, input,
                 [&](const auto &...arguments) { return emit.project(arguments...); });
}

Value emitExperts(Emitter &emit, const models::Experts &experts, const models::Mlp &mlp,
                  Value input) {
  const Value logits = emit.project("router", {experts.router}, input, experts.count);
  auto route = emit.compute<RouteOp>("route", logits, experts.chosen, experts.renormalize);
  const auto project = [&](StringRef name, const models::Projection &projection, Value rows,
                           int64_t outputs) -> Value {
    assert(!projection.bias && "no family's experts have biases");
    const std::string module =
        (experts.list + "." + kExpertPlaceholder + "." + projection.name).str();
    const Value stack =
        emit.weight(name + "_weights", module, {experts.count, outputs, lastSize(rows)});
    return emit.compute<ExpertLinearOp>(name, rows, stack, route.getExperts());
  };
  return emit.compute<MixExpertsOp>("mixed", emitMlp(emit, mlp, input, project),
                                    route.getWeights());
}

} // namespace

void emitLayer(const models::Decoder &decoder, const models::Layer &layer, Block &body) {
  Emitter emit(decoder, body, (decoder.layerList + "." + kLayerPlaceholder + ".").str());
  Value state = body.getArgument(0);

  const std::string mixer = layer.convolution ? "convolution" : "attention";
  emit.enter(mixer);
  Value change = emit.norm(mixer + "_in", layer.attentionNorm, state);
  change = layer.convolution
               ? emitConvolution(emit, *layer.convolution, change)
               : emitAttention(emit, layer.attention, change, body.getArguments().drop_front());
  change = emit.norm(mixer + "_out", layer.attentionOutputNorm, change);
  state = emit.compute<arith::AddFOp>(layer.convolution ? "convolved" : "attended", state, change);

  emit.enter("mlp");
  change = emit.norm("mlp_in", layer.mlpNorm, state);
  change = layer.experts ? emitExperts(emit, *layer.experts, layer.mlp, change)
                         : emitDenseMlp(emit, layer.mlp, change);
  change = emit.norm("mlp_out", layer.mlpOutputNorm, change);
  state = emit.compute<arith::AddFOp>("result", state, change);
  emit.unscoped<func::ReturnOp>("return", state);
}

} // namespace llmc
