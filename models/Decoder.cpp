#include "models/Decoder.h"

#include "models/graph/Blocks.h"

namespace llmc::models {
namespace {

Value embed(Builder &builder, const Decoder &decoder) {
  builder.enter("embedding");
  const Value positions = builder.positions();
  const Value table =
      builder.weight("token_table", decoder.embedding, {decoder.vocabulary, decoder.hidden});
  Value state = builder.embed("embedded", builder.tokens(), table, decoder.embeddingScale);
  if (decoder.positionEmbedding.empty())
    return state;
  const Value places = builder.weight("position_table", decoder.positionEmbedding,
                                      {decoder.maxPositions, decoder.hidden});
  return builder.add("x", state, builder.embed("placed", positions, places, std::nullopt));
}

Value head(Builder &builder, const Decoder &decoder, const Value &state) {
  builder.enter("head");
  const Value normed = builder.norm("normed", decoder.finalNorm, state);
  // Scaling its input leaves the head a bare matmul, which training fuses with the loss.
  const Value scaled = builder.scale("scaled", normed, decoder.logitScale);
  Value logits =
      builder.linear("logits", scaled,
                     builder.weight("head", decoder.tiedHead ? decoder.embedding : decoder.head,
                                    {decoder.vocabulary, decoder.hidden}));
  if (!decoder.logitSoftCap)
    return logits;
  const Value cap = builder.splat("cap", *decoder.logitSoftCap, logits);
  return builder.multiply(
      "capped", builder.apply("math.tanh", "squashed", {builder.divide("ratio", logits, cap)}),
      cap);
}

} // namespace

std::string Decoder::pathOf(const std::string &name) const {
  constexpr std::string_view kBody = "model.";
  return isWrapped && name.starts_with(kBody)
             ? std::string(name).insert(kBody.size(), "language_model.")
             : name;
}

Graph graphOf(const Decoder &decoder) {
  Graph graph;
  Builder forward(decoder);
  Value state = forward.once(kEmbedded, [&](Builder &builder) {
    return builder.dropout("x_dropped", embed(builder, decoder), decoder.regularizers.embedding);
  });
  for (int64_t number = 0; const Layer &layer : decoder.layers) {
    Builder builder(forward, number++);
    const Value input = builder.capture(state, "x");
    const Value result = layer.compute
                             ? layer.compute(builder, layer, input)
                             : addMlp(builder, layer, addAttention(builder, layer, input));
    const std::string name = std::string(layer.attention.window ? "sliding_" : "") +
                             (layer.experts ? "expert_" : "") + layer.name;
    state = forward.call(builder, result, name, graph.layers);
  }
  graph.forward = forward.finish({head(forward, decoder, state)});
  return graph;
}

} // namespace llmc::models
