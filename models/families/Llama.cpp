#include "models/families/Families.h"

namespace llmc::models {

Decoder readLlama(Config &config) {
  Decoder decoder = readLlamaLike(config, {.vocabulary = 32000,
                                           .hidden = 4096,
                                           .mlpWidth = 11008,
                                           .layers = 32,
                                           .heads = 32,
                                           .maxPositions = 2048});
  readAttentionBias(config, decoder);
  readMlpBias(config, decoder);
  return decoder;
}

} // namespace llmc::models
