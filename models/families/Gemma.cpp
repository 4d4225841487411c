#include "models/families/Families.h"

#include <cmath>

namespace llmc::models {

void addGemmaScaling(Decoder &decoder) {
  decoder.norm.kind = Norm::Kind::RmsPlusOne;
  decoder.embeddingScale = std::sqrt(double(decoder.hidden));
}

Decoder readGemma(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 256000,
                                           .hidden = 3072,
                                           .mlpWidth = 24576,
                                           .layers = 28,
                                           .heads = 16,
                                           .keyValueHeads = 16,
                                           .headSize = 256,
                                           .maxPositions = 8192,
                                           .tiedHead = true,
                                           .activation = Activation::GeluTanh});
  readAttentionBias(config, decoder);
  addGemmaScaling(decoder);
  // The released configs say "gelu", but the models were trained with the tanh form.
  if (config.optionalText("hidden_act") == "gelu")
    for (Layer &layer : decoder.layers)
      layer.mlp.activation = Activation::GeluTanh;
  // Files from transformers 4 name the activation twice, and transformers 5 reads the first alone.
  if (const Activation used = decoder.layers[0].mlp.activation;
      readActivation(config, "hidden_activation", used) != used)
    config.warn("hidden_activation", "ignored, as gemma goes by hidden_act");
  return decoder;
}

} // namespace llmc::models
