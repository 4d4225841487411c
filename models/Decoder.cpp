#include "models/Decoder.h"

namespace llmc::models {
namespace {

int64_t count(const Projection &projection, int64_t inputs, int64_t outputs) {
  return (inputs + projection.bias) * outputs;
}

int64_t countNorm(const Decoder &decoder, const std::string &name, int64_t width) {
  if (name.empty())
    return 0;
  return decoder.norm.kind == Norm::Kind::Layer ? 2 * width : width;
}

int64_t count(const Decoder &decoder, const Attention &attention) {
  const int64_t queries = attention.heads * attention.headSize;
  const int64_t keys = attention.keyValueHeads * attention.headSize;
  int64_t total = count(attention.output, queries, decoder.hidden);
  total += count(attention.inputs.front(), decoder.hidden, queries);
  total += count(attention.inputs[attention.inputs.size() / 2], decoder.hidden, keys);
  total += count(attention.inputs.back(), decoder.hidden, keys);
  return total + countNorm(decoder, attention.queryNorm, attention.headSize) +
         countNorm(decoder, attention.keyNorm, attention.headSize);
}

int64_t count(const Decoder &decoder, const GatedConvolution &convolution) {
  return count(convolution.input, decoder.hidden, 3 * decoder.hidden) +
         count(convolution.filter, convolution.taps, decoder.hidden) +
         count(convolution.output, decoder.hidden, decoder.hidden);
}

int64_t count(const Decoder &decoder, const Layer &layer) {
  const Mlp &mlp = layer.mlp;
  int64_t total =
      count(mlp.up, decoder.hidden, mlp.width) + count(mlp.down, mlp.width, decoder.hidden);
  if (mlp.gate)
    total += count(*mlp.gate, decoder.hidden, mlp.width);
  if (layer.experts)
    total = layer.experts->count * (total + decoder.hidden);
  for (const std::string &norm :
       {layer.attentionNorm, layer.mlpNorm, layer.attentionOutputNorm, layer.mlpOutputNorm})
    total += countNorm(decoder, norm, decoder.hidden);
  return total +
         (layer.convolution ? count(decoder, *layer.convolution) : count(decoder, layer.attention));
}

} // namespace

int64_t countParameters(const Decoder &decoder) {
  int64_t total = (decoder.tiedHead ? 1 : 2) * decoder.vocabulary * decoder.hidden;
  if (!decoder.positionEmbedding.empty())
    total += decoder.maxPositions * decoder.hidden;
  for (const Layer &layer : decoder.layers)
    total += count(decoder, layer);
  return total + countNorm(decoder, decoder.finalNorm, decoder.hidden);
}

} // namespace llmc::models
