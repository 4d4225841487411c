// SmolLM3: Llama with no RoPE in some layers.
#include "models/families/Families.h"

namespace llmc::models {

Decoder readSmolLm3(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 128256,
                                           .hidden = 2048,
                                           .mlpWidth = 11008,
                                           .layers = 36,
                                           .heads = 16,
                                           .keyValueHeads = 4,
                                           .maxPositions = 32768,
                                           .rope = RopeRules{2e6},
                                           .tiedHead = true});
  readAttentionBias(config, decoder);
  readMlpBias(config, decoder);
  // For all its name, 1 in this list means that the layer has RoPE.
  constexpr std::string_view kRotates = "no_rope_layers";
  const std::vector<int64_t> rotates = config.indices(kRotates, 1);
  if (config.isGiven(kRotates) && rotates.size() < decoder.layers.size())
    config.refuse(kRotates, fmt::format("it has {} entries for {} layers", rotates.size(),
                                        decoder.layers.size()));
  const size_t period = config.size("no_rope_layer_interval", 4, kMaxLayers);
  for (size_t index = 0; index < decoder.layers.size(); ++index)
    if (index < rotates.size() ? !rotates[index] : (index + 1) % period == 0)
      decoder.layers[index].attention.rope.reset();
  const bool slides = config.flag("use_sliding_window", false);
  config.ignore("max_window_layers");
  readWindows(config, decoder, config.optionalSize("sliding_window", std::nullopt, kMaxPositions),
              [&](int64_t layer) { return slides && !decoder.layers[layer].attention.rope; });
  return decoder;
}

} // namespace llmc::models
