// Ministral 3: Mistral, whose queries grow with each multiple of the original context.
#include "models/families/Families.h"

namespace llmc::models {
namespace {

/// 1 + beta ln(1 + floor(position / context)).
Value growthOf(Builder &builder, double beta, int64_t context) {
  builder.enter("rotary");
  const Value places = builder.broadcast(
      "places", builder.compute("arith.sitofp", "place", {builder.positions()}, {Type()}), {1});
  const Value ratio =
      builder.divide("ratio", places, builder.splat("context", double(context), places));
  const Value steps =
      builder.apply("math.log1p", "steps", {builder.apply("math.floor", "contexts", {ratio})});
  const Value extra = builder.scale("extra", steps, beta);
  return builder.add("growth", extra, builder.splat("one", 1, extra));
}

} // namespace

Decoder readMinistral3(Config &config) {
  constexpr std::string_view kBeta = "llama_4_scaling_beta",
                             kContext = "original_max_position_embeddings";
  Decoder decoder =
      readLlamaLike(config, {.vocabulary = 131072,
                             .hidden = 4096,
                             .mlpWidth = 14336,
                             .layers = 34,
                             .heads = 32,
                             .keyValueHeads = 8,
                             .headSize = 128,
                             .maxPositions = 262144,
                             .epsilon = 1e-5,
                             .rope = RopeRules{.ownKeys = {kBeta, "max_position_embeddings"}}});
  std::optional<Config> stated =
      config.optionalObject(config.isSet("rope_scaling") ? "rope_scaling" : "rope_parameters");
  Config &scaling = stated ? *stated : config;
  const double beta = scaling.isSet(kBeta) ? scaling.positive(kBeta, std::nullopt) : 0;
  const int64_t context = scaling.size(kContext, decoder.maxPositions, kMaxPositions);
  const auto window = config.optionalSize("sliding_window", std::nullopt, kMaxPositions);
  for (Layer &layer : decoder.layers) {
    layer.attention.window = window;
    layer.compute = [=](Builder &builder, const Layer &own, const Value &state) {
      return addMlp(builder, own, addAttention(builder, own, state, [&](const Value &input) {
                      Heads heads = prepareHeads(builder, own.attention,
                                                 projectHeads(builder, own.attention, input));
                      const Value growth = builder.once("growth", [&](Builder &forward) {
                        return growthOf(forward, beta, context);
                      });
                      heads.query = builder.multiply("query_grown", heads.query, growth);
                      return attend(builder, own.attention, heads, input.width());
                    }));
    };
  }
  return decoder;
}

} // namespace llmc::models
